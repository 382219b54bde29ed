package harness

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/internal/neighbour"
	"github.com/keelson-os/keelson/internal/provision"
)

// Answering asks the link of a cluster in namespaces who has an address, and returns every node that says it does.
func (c *Cluster) Answering(addr netip.Addr) (nodes []string) {
	c.t.Helper()
	state, err := provision.Load(provision.Dir(c.Dir))
	c.Must(err)
	var wire neighbour.Wire
	c.Must(c.OnGateway(func() error {
		link, err := netlink.LinkByName(gatewayLink)
		if err == nil {
			wire, err = neighbour.Open(link, addr.Is6())
		}
		if err == nil {
			err = wire.Ask(addr)
		}
		return err
	}))
	defer func() { c.Must(wire.Close()) }()
	c.Must(wire.SetReadDeadline(time.Now().Add(time.Second)))
	for {
		m, err := wire.Hear()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nodes
		}
		c.Must(err)
		for _, machine := range state.Machines {
			if m.Has == addr && slices.Equal(m.MAC, machine.MAC()) && !slices.Contains(nodes, machine.Name) {
				nodes = append(nodes, machine.Name)
			}
		}
	}
}
