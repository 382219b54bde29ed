package tunnel

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const loopback = "127.0.0.1"

// view is what a node knows when it is asked for a connection.
type view struct {
	self      string
	addresses []netip.Addr
	network   config.Network
	servers   []resources.Server
	records   map[string]resources.Record
	// tunnels holds the nodes that have one to this node.
	tunnels map[string]bool
	// pods are all pods on a control plane, and its own on any other node.
	pods map[string]pod
	// kubeletPort is zero until this node's kubelet has posted a fresh Ready status.
	kubeletPort int
}

// way is a decision on a connection. One of its first three fields is set.
type way struct {
	// hosts are dialled directly, in order, on the target's port.
	hosts []string
	// node is the one whose tunnel to take.
	node    string
	refusal string
	// tentative says that news which is on its way may bring a better answer.
	tentative bool
}

func direct(hosts ...string) way { return way{hosts: hosts} }

func refuse(format string, args ...any) way { return way{refusal: fmt.Sprintf(format, args...)} }

func (w way) forNow() way {
	w.tentative = true
	return w
}

// route picks the way for a connection of the apiserver's.
func (v view) route(to target) way {
	ip, err := netip.ParseAddr(to.host)
	if err != nil {
		return v.routeName(to.host)
	}
	if v.network.Tunnel != config.TunnelCluster {
		return direct(to.host)
	}
	ip = ip.Unmap()
	p, owned := owner(v.pods, netip.AddrPortFrom(ip, to.port))
	switch {
	case owned && !v.controlPlane(p.node):
		return v.through(p.node)
	case !owned && slices.ContainsFunc(v.network.PodCIDR, func(pods netip.Prefix) bool { return pods.Contains(ip) }):
		return direct(to.host).forNow()
	}
	return direct(to.host)
}

// routeName is for kubelets, which the apiserver dials by their nodes' names:
// nodes behind different NATs may have the same address.
func (v view) routeName(name string) way {
	server, _ := v.server(name)
	record, known := v.records[name]
	switch {
	case name == v.self:
		return v.local()
	case v.controlPlane(name):
		return direct(server.Address.String())
	case record.Removed:
		return refuse("%s was removed from the cluster", name)
	case v.network.Tunnel != config.TunnelDisabled && (known || v.tunnels[name]):
		return v.through(name)
	case len(record.Addresses) > 0:
		return direct(record.Addresses[0].String())
	}
	return direct(name)
}

// relay picks the way to a node's machine API. It never waits, since the caller
// has other control planes to try.
func (v view) relay(name string) way {
	server, isServer := v.server(name)
	switch {
	case name == v.self:
		return direct(loopback)
	case v.tunnels[name]:
		return way{node: name}
	case isServer:
		return direct(server.Address.String())
	}
	return refuse("%s has no tunnel to %s; it is off, cannot reach port %d there, or has not joined", name, v.self, client.Port)
}

// serve says where a connection that came through this node's tunnel may go.
func (v view) serve(to target) way {
	if to.host == v.self {
		switch {
		case to.port == client.Port:
			return direct(loopback)
		case v.network.Tunnel == config.TunnelDisabled:
			return refuse("%s has network.tunnel set to disabled; run osctl apply-config", v.self)
		case v.kubeletPort == 0:
			return refuse("the kubelet of %s has not been Ready since it started; see osctl status", v.self).forNow()
		case int(to.port) != v.kubeletPort:
			return refuse("the kubelet of %s is on port %d, not %d", v.self, v.kubeletPort, to.port).forNow()
		}
		return v.local()
	}
	ip, err := netip.ParseAddr(to.host)
	if err != nil || v.network.Tunnel != config.TunnelCluster {
		return refuse("%s does not serve %s with network.tunnel set to %s", v.self, to, v.network.Tunnel)
	}
	if p, owned := owner(v.pods, netip.AddrPortFrom(ip.Unmap(), to.port)); !owned || p.node != v.self {
		return refuse("%s is not a pod on %s", to, v.self).forNow()
	}
	return direct(to.host)
}

// local finds this node's kubelet, whichever of the two it is bound to.
func (v view) local() way {
	if len(v.addresses) == 0 {
		return direct(loopback)
	}
	return direct(loopback, v.addresses[0].String())
}

func (v view) through(name string) way {
	if !v.tunnels[name] {
		return refuse("%s has no tunnel to %s; see osctl status", name, v.self).forNow()
	}
	return way{node: name}
}

func (v view) server(name string) (resources.Server, bool) {
	if i := slices.IndexFunc(v.servers, func(s resources.Server) bool { return s.Name == name }); i >= 0 {
		return v.servers[i], true
	}
	return resources.Server{}, false
}

func (v view) controlPlane(name string) bool {
	server, _ := v.server(name)
	return name == v.self || server.Roles.Has(config.RoleControlPlane)
}
