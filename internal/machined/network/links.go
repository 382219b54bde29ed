package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

// routeMetric plus a link's index is the metric of its routes, so the first link's win.
const routeMetric = 1024

type links struct {
	// dir holds the leases.
	dir      string
	physical func(netlink.Link) bool
	managed  map[int]*managedLink
}

// managedLink is a physical link and its DHCP client.
type managedLink struct {
	link    netlink.Link
	client  *client
	stop    context.CancelFunc
	carrier bool
	// stored is the lease in the file, and so what the kernel may have been told.
	stored *lease
	// applied is set once the kernel has all of stored.
	applied bool
}

func hasDevice(link netlink.Link) bool {
	if link.Type() != "device" || link.Attrs().EncapType != "ether" || link.Attrs().MasterIndex != 0 {
		return false
	}
	_, err := os.Stat(filepath.Join("/sys/class/net", link.Attrs().Name, "device"))
	return err == nil
}

func (l *links) controller() graph.Controller {
	l.managed = map[int]*managedLink{}
	return graph.Controller{
		Name:      "links",
		Outputs:   graph.Kinds{leases},
		Reconcile: watching(unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR, l.reconcile),
	}
}

func (l *links) reconcile(ctx context.Context, tx *graph.Tx) error {
	all, err := netlink.LinkList()
	if err != nil {
		return err
	}
	var errs []error
	present := map[int]bool{}
	for _, link := range all {
		physical := l.physical(link)
		if flags := link.Attrs().RawFlags; flags&unix.IFF_UP == 0 && (physical || flags&unix.IFF_LOOPBACK != 0) {
			errs = append(errs, linkError(link, netlink.LinkSetUp(link)))
		}
		if physical {
			present[link.Attrs().Index] = true
			l.manage(ctx, tx, link)
		}
	}
	return errors.Join(append(errs, l.sync(tx, present)...)...)
}

// sync publishes the leases, and then gives them to the kernel.
func (l *links) sync(tx *graph.Tx, present map[int]bool) (errs []error) {
	current, configs := map[*managedLink]*lease{}, map[string]leaseConfig{}
	for index, m := range l.managed {
		if !present[index] {
			if m.stop != nil {
				m.stop()
			}
			delete(l.managed, index)
			errs = append(errs, storeLease(l.leaseFile(m.link), nil))
			continue
		}
		if current[m] = m.client.lease.Load(); current[m] != nil {
			configs[m.link.Attrs().Name] = current[m].Config
		}
	}
	leases.Set(tx, configs)
	for m, held := range current {
		errs = append(errs, linkError(m.link, m.apply(held, l.leaseFile(m.link))))
	}
	return errs
}

func (l *links) leaseFile(link netlink.Link) string {
	return filepath.Join(l.dir, link.Attrs().Name+".json")
}

func (l *links) manage(ctx context.Context, tx *graph.Tx, link netlink.Link) {
	attrs := link.Attrs()
	m := l.managed[attrs.Index]
	if m == nil {
		m = &managedLink{
			client: &client{link: attrs.Name, exchange: broadcast(attrs.Name), now: uptime, changed: tx.Wake, kick: make(chan struct{}, 1)},
			stored: readLease(l.leaseFile(link)),
		}
		m.client.lease.Store(m.stored)
		l.managed[attrs.Index] = m
		// Forwarding, which pods need, would otherwise end router advertisements. A kernel without IPv6 has no such file.
		_ = os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", attrs.Name, "accept_ra"), []byte("2"), 0o644)
	}
	carrier := attrs.RawFlags&unix.IFF_LOWER_UP != 0
	switch {
	case m.stop == nil && (carrier || m.stored != nil):
		ctx, m.stop = context.WithCancel(ctx)
		go m.client.run(ctx)
	case carrier && !m.carrier:
		// The cable may lead to another network now, and a link that was down has lost its routes.
		m.applied = false
		select {
		case m.client.kick <- struct{}{}:
		default:
		}
	}
	m.link, m.carrier = link, carrier
}

// apply touches the kernel only when something differs, as each change wakes this controller again.
func (m *managedLink) apply(held *lease, file string) error {
	if held != m.stored {
		if held == nil || m.stored == nil || !reflect.DeepEqual(held.Config, m.stored.Config) {
			m.applied = false
			if err := m.withdraw(held); err != nil {
				return err
			}
		}
		if err := storeLease(file, held); err != nil {
			return err
		}
		m.stored = held
	}
	if held == nil {
		return nil
	}
	return m.install(held.Config)
}

// withdraw removes what the stored lease has and next lacks.
func (m *managedLink) withdraw(next *lease) error {
	if m.stored == nil {
		return nil
	}
	old := m.stored.Config
	if next == nil || next.Config.Address != old.Address {
		// The routes name the address as their source, and go with it.
		if err := netlink.AddrDel(m.link, &netlink.Addr{IPNet: toIPNet(old.Address)}); !errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
		return nil
	}
	for _, r := range old.Routes {
		if !slices.Contains(next.Config.Routes, r) {
			if err := netlink.RouteDel(m.route(old, r)); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}

func (m *managedLink) install(c leaseConfig) error {
	addrs, err := netlink.AddrList(m.link, netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IPNet.String() == c.Address.String() }) {
		if err := netlink.AddrReplace(m.link, &netlink.Addr{IPNet: toIPNet(c.Address)}); err != nil {
			return err
		}
		slog.Info("got an address by DHCP", "link", m.link.Attrs().Name, "address", c.Address)
	} else if m.applied {
		return nil
	}
	m.applied = true
	// What a server got wrong must not cost the node the rest of its lease.
	var errs []error
	if c.MTU != 0 && c.MTU != m.link.Attrs().MTU {
		errs = append(errs, netlink.LinkSetMTU(m.link, c.MTU))
	}
	for _, r := range c.Routes {
		errs = append(errs, netlink.RouteReplace(m.route(c, r)))
	}
	if err := errors.Join(errs...); err != nil {
		slog.Warn("the kernel refused part of a DHCP lease", "link", m.link.Attrs().Name, "error", err)
	}
	return nil
}

func (m *managedLink) route(c leaseConfig, r route) *netlink.Route {
	index := m.link.Attrs().Index
	out := &netlink.Route{
		LinkIndex: index, Dst: toIPNet(r.To), Src: c.Address.Addr().AsSlice(),
		Priority: routeMetric + index, Protocol: unix.RTPROT_DHCP, Scope: netlink.SCOPE_LINK,
	}
	if r.Via.IsValid() {
		out.Gw, out.Scope = r.Via.AsSlice(), netlink.SCOPE_UNIVERSE
		// Some clouds give a /32, and a router outside it.
		if !c.Address.Contains(r.Via) {
			out.Flags = int(netlink.FLAG_ONLINK)
		}
	}
	return out
}

func linkError(link netlink.Link, err error) error {
	if err != nil {
		return fmt.Errorf("link %s: %w", link.Attrs().Name, err)
	}
	return nil
}
