package firewall

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	defaultKubeletPort = 10250
	vxlanPort          = 8472
)

// foreignPodLinks begin the names of Cilium's and Calico's links, whose pods may lie outside podCIDR.
var foreignPodLinks = []string{"lxc", "cilium_", "cali", "tunl", "vxlan.calico"}

// Rules are what the firewall enforces.
type Rules struct {
	// TCP and UDP are the guarded ports.
	TCP []uint16 `json:"tcp,omitempty"`
	UDP []uint16 `json:"udp,omitempty"`
	// Members, in order, reach all of them.
	Members []netip.Addr `json:"members"`
	// Pods, and what comes in by a link whose name begins with one of PodLinks, reach those of TCP.
	Pods     []netip.Prefix `json:"pods,omitempty"`
	PodLinks []string       `json:"podLinks,omitempty"`
}

// Enforced exists while the kernel has the rules.
var Enforced = graph.Kind[Rules]{Name: "firewalls"}

// view is all that the rules depend on. Any part but the settings may be missing.
type view struct {
	settings    document.Settings
	kubeletPort int
	servers     []resources.Server
	callers     map[string][]netip.Addr
	records     map[string]resources.Record
	nodes       []netip.Addr
	// inherited are the members of an earlier machined, until this one knows them all.
	inherited []netip.Addr
}

// rules guards a port only where it is ours. Elsewhere it may be a host-network pod's.
func (v view) rules() Rules {
	network, roles := v.settings.Network, v.settings.Spec.Roles
	r := Rules{Members: v.members()}
	if roles.Has(config.RoleEtcd) {
		r.TCP = []uint16{resources.EtcdClientPort, resources.EtcdPeerPort}
	}
	if !roles.Kubelet() {
		return r
	}
	r.TCP, r.Pods = append(r.TCP, uint16(cmp.Or(v.kubeletPort, defaultKubeletPort))), network.PodCIDR
	switch network.CNI {
	case config.CNIVXLAN:
		r.UDP = []uint16{vxlanPort}
	case config.CNINone:
		r.PodLinks = foreignPodLinks
	case config.CNIHostGW, config.CNIWireGuard:
		// The one has no port. The other checks keys, and must hear from peers at addresses that nobody knows.
	}
	return r
}

func (v view) members() []netip.Addr {
	members := slices.Concat(v.nodes, v.inherited)
	// The config counts whatever etcd says, since it is what mends a cluster.
	for _, server := range v.settings.Servers {
		address, _ := netip.ParseAddr(server.Address) // A host name comes by way of v.servers.
		members = append(members, address)
	}
	for _, server := range v.servers {
		members = append(members, server.Address)
	}
	for _, addresses := range v.callers {
		members = append(members, addresses...)
	}
	for _, record := range v.records {
		if !record.Removed {
			members = append(members, record.Addresses...)
		}
	}
	for i, address := range members {
		members[i] = address.Unmap().WithZone("")
	}
	slices.SortFunc(members, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(members), func(address netip.Addr) bool { return !address.IsValid() })
}
