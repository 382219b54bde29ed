package network

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
)

// Controllers publish resources.Addresses and resources.Host.
func Controllers(p platform.Platform) []graph.Controller {
	l := &links{dir: layout.RunDir + "/dhcp", physical: func(netlink.Link) bool { return false }}
	if p.Hardware {
		l.physical = hasDevice
	}
	h := &host{dir: layout.EtcDir, seed: p.Seed, setHostname: unix.Sethostname}
	return []graph.Controller{l.controller(), addressController(), h.controller()}
}

// watching runs pass, and again after every change in the netlink groups.
func watching(groups uint32, pass graph.Func) graph.Func {
	started := false
	return func(ctx context.Context, tx *graph.Tx) error {
		if !started {
			if err := nlwatch.Watch(ctx, unix.NETLINK_ROUTE, groups, nil, tx.Wake); err != nil {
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
