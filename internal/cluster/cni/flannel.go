package cni

import (
	"context"
	"encoding/json"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	netConfFile = "net-conf.json"
	// wireguardKeepalive, in seconds, holds a NAT's mapping open.
	wireguardKeepalive = 25
)

// flannel runs as a service, under the node's own name, which lets it annotate
// its own Node and no other. Its certificate is the one that the kubelet starts
// with: the kubelet's own would have to wait for the controller manager.
type flannel struct{ host }

func (f flannel) ensure(_ context.Context, tx *graph.Tx, settings document.Settings) error {
	addresses, err := resources.Addresses.Need(tx)
	if err != nil {
		return err
	}
	credentials, err := resources.Credentials.NeedID(tx, resources.KubeletBootstrap)
	if err != nil {
		return err
	}
	// After a reboot the credentials are there long before an apiserver. Flannel's
	// watches would meanwhile back off, until they try only once in 30 to 60 seconds.
	if balancer, _ := resources.Balancer.GetID(tx, resources.APIServer); len(balancer.Healthy) == 0 && !f.ran(resources.Flannel) {
		return wait.For("a healthy apiserver")
	}
	conf, err := json.Marshal(netConfFor(settings.Network))
	if err != nil {
		return err
	}
	files := map[string]string{netConfFile: string(conf)}
	if addresses.Uplink != "" {
		// Flannel looks at its link only as it starts, and a changed file restarts it.
		files["uplink"] = addresses.Uplink
	}
	ready := filepath.Join(f.serviceDir(resources.Flannel), "ready")
	return f.turnOn(tx, resources.Flannel, resources.Spec{
		Args: service.Flags(map[string]string{
			"kubeconfig": credentials.Kubeconfig,
			"node-name":  settings.Node,
			"node-ip":    joinAddresses(addresses.Node),
			"net-config": resources.ServiceFile(resources.Flannel, netConfFile),
			"cni-config": f.conflist,
			"key-file":   filepath.Join(layout.StateDir, "wireguard.key"),
			"ready-file": ready,
		}, nil),
		Files: files,
		Stamp: stamp(tx, credentials),
		Ready: "file:" + ready,
	})
}

// netConf is flannel's net-conf.json.
type netConf struct {
	EnableIPv4     bool
	EnableIPv6     bool
	EnableNFTables bool
	Network        netip.Prefix `json:",omitzero"`
	IPv6Network    netip.Prefix `json:",omitzero"`
	Backend        struct {
		Type                        config.CNI
		PersistentKeepaliveInterval int `json:",omitempty"`
	}
}

func netConfFor(network config.Network) netConf {
	conf := netConf{EnableNFTables: true}
	for _, pods := range network.PodCIDR {
		if pods.Addr().Is4() {
			conf.EnableIPv4, conf.Network = true, pods
		} else {
			conf.EnableIPv6, conf.IPv6Network = true, pods
		}
	}
	conf.Backend.Type = network.CNI
	if network.CNI == config.CNIWireGuard {
		conf.Backend.PersistentKeepaliveInterval = wireguardKeepalive
	}
	return conf
}

func joinAddresses(addresses []netip.Addr) string {
	parts := make([]string, len(addresses))
	for i, address := range addresses {
		parts[i] = address.String()
	}
	return strings.Join(parts, ",")
}
