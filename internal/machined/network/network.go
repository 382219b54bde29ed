package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Controllers publish resources.Link, resources.Addresses and resources.Host.
func Controllers(p platform.Platform) []graph.Controller {
	l := &links{dir: layout.RunDir + "/dhcp", recordFile: layout.RunDir + "/links.json", physical: func(netlink.Link) bool { return false }}
	if p.Hardware {
		l.physical, l.stamped = hasDevice, sync.OnceValue(func() config.Links { return p.Stamp().Links })
	} else if card, _ := p.Seed(layout.SeedCard); card != nil {
		l.physical = func(link netlink.Link) bool { return link.Attrs().Name == string(card) }
	}
	h := &host{dir: layout.EtcDir, seed: p.Seed, setHostname: unix.Sethostname}
	return []graph.Controller{l.controller(), addressController(), h.controller()}
}

// watching runs pass, and again after every change in the netlink groups.
func watching(groups uint32, pass graph.Func) graph.Func {
	started := false
	return func(ctx context.Context, tx *graph.Tx) error {
		if !started {
			if err := nlwatch.Watch(ctx, unix.NETLINK_ROUTE, groups, notARenewal, tx.Wake); err != nil {
				return err
			}
			started = true
		}
		err := pass(ctx, tx)
		// Pods come and go while we list, and that is no failure to report.
		for i := 0; i < 10 && errors.Is(err, netlink.ErrDumpInterrupted); i++ {
			err = pass(ctx, tx)
		}
		return err
	}
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
