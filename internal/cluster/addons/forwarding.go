package addons

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// maxForwarders is the most that CoreDNS accepts.
const maxForwarders = 15

// forwarding gives the node's CoreDNS the node's nameservers. The pod's own
// resolv.conf will not do: it never changes, and CoreDNS exits if it is empty.
type forwarding struct{ dir string }

func (f forwarding) reconcile(_ context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	if !settings.Spec.Roles.Kubelet() {
		return nil
	}
	host, err := resources.Host.Need(tx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(f.dir, "forward.conf"), []byte(forwardDirective(host.Nameservers, settings.Network)), 0o644)
}

// forwardDirective leaves out the addresses that, from inside the pod, lead
// nowhere or back to CoreDNS.
func forwardDirective(nameservers []netip.Addr, network config.Network) string {
	var usable []string
	for _, address := range nameservers {
		address = address.Unmap()
		local := address.IsLoopback() || address.IsUnspecified() || address.Is6() && address.IsLinkLocalUnicast()
		if target := netip.AddrPortFrom(address, 53).String(); !local && address != dnsAddress(network) && !slices.Contains(usable, target) {
			usable = append(usable, target)
		}
	}
	if len(usable) == 0 {
		return "# The node has no nameserver.\n"
	}
	return "forward . " + strings.Join(usable[:min(len(usable), maxForwarders)], " ") + " {\n    max_concurrent 1000\n}\n"
}
