package network

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// routeMetric plus a link's index is the metric of its routes, so the first link's win.
const routeMetric = 1024

// leaseKey is one DHCP client: a link's index, and the IP version.
type leaseKey struct {
	index int
	v6    bool
}

func leaseKeys(link netlink.Link) []leaseKey {
	return []leaseKey{{link.Attrs().Index, false}, {link.Attrs().Index, true}}
}

func (k leaseKey) wanted(p linkPlan) bool { return (k.v6 && p.auto.DHCP6) || (!k.v6 && p.auto.DHCP4) }

// id names the lease. No link has a colon in its name.
func (k leaseKey) id(link netlink.Link) string {
	if k.v6 {
		return link.Attrs().Name + ":6"
	}
	return link.Attrs().Name
}

// managedLink is a link and one of its DHCP clients.
type managedLink struct {
	link    netlink.Link
	client  *client
	stop    context.CancelFunc
	carrier bool
	// ownMTU is set if the settings give an MTU, which wins over the lease's.
	ownMTU bool
	// stored is the lease in the file, and so what the kernel may have been told.
	stored *lease
	// applied is set once the kernel has all of stored.
	applied bool
}

func (l *links) leaseFile(key leaseKey, link netlink.Link) string {
	return filepath.Join(l.dir, key.id(link)+".json")
}

// leased reports whether DHCP gave the link the address.
func (l *links) leased(link netlink.Link, address netip.Prefix) bool {
	m := l.managed[leaseKey{link.Attrs().Index, address.Addr().Is6()}]
	return m != nil && m.stored != nil && m.stored.Config.Address == address
}

func (l *links) forget(key leaseKey) {
	if m := l.managed[key]; m != nil && m.stop != nil {
		m.stop()
	}
	delete(l.managed, key)
}

// dropLeases ends DHCP on the links that are to go without it.
func (l *links) dropLeases(s survey, ps plans) error {
	var errs []error
	for name, link := range s.byName {
		p := ps.named(name)
		if p.name == "" && l.record.Made[name] == "" {
			continue
		}
		for _, key := range leaseKeys(link) {
			if !key.wanted(p) {
				l.forget(key)
				errs = append(errs, dropLease(s, link, l.leaseFile(key, link), ps))
			}
		}
	}
	return errors.Join(errs...)
}

// dropLease goes by the file, which an earlier machined may have written. An
// address that becomes static stays where it is, with its connections.
func dropLease(s survey, link netlink.Link, file string, ps plans) (err error) {
	m := managedLink{link: link, stored: readLease(file)}
	if m.stored == nil {
		return nil
	}
	old, name := m.stored.Config, link.Attrs().Name
	if ps.named(name).has(old.Address) {
		err = m.withdraw(&lease{Config: leaseConfig{Address: old.Address}})
	} else {
		err = dropAddress(link, old.Address, ps)
	}
	if err == nil && old.MTU == link.Attrs().MTU && ps.named(name).mtu != old.MTU {
		err = errors.Join(linkError(link, netlink.LinkSetMTU(link, config.DefaultMTU)), s.refresh(name))
	}
	if err != nil {
		return err
	}
	return storeLease(file, nil)
}

// lease runs the DHCP clients that the plans ask for, and returns which those are.
func (l *links) lease(ctx context.Context, tx *graph.Tx, s survey, ps plans) map[leaseKey]bool {
	present := map[leaseKey]bool{}
	for _, p := range ps {
		for _, key := range leaseKeys(s.byName[p.name]) {
			if key.wanted(p) {
				present[key] = true
				l.manage(ctx, tx, key, s.byName[p.name], p.mtu != 0)
			}
		}
	}
	return present
}

// sync publishes the leases, and then gives them to the kernel.
func (l *links) sync(tx *graph.Tx, present map[leaseKey]bool) (errs []error) {
	current, configs := map[leaseKey]*lease{}, map[string]leaseConfig{}
	for key, m := range l.managed {
		if !present[key] {
			l.forget(key)
			errs = append(errs, storeLease(l.leaseFile(key, m.link), nil))
			continue
		}
		if current[key] = m.client.lease.Load(); current[key] != nil {
			configs[key.id(m.link)] = current[key].Config
		}
	}
	leases.Set(tx, configs)
	for key, held := range current {
		m := l.managed[key]
		errs = append(errs, linkError(m.link, m.apply(held, l.leaseFile(key, m.link))))
	}
	return errs
}

func (l *links) manage(ctx context.Context, tx *graph.Tx, key leaseKey, link netlink.Link, ownMTU bool) {
	m := l.managed[key]
	if m == nil {
		ask := leasing(broadcast(link.Attrs().Name))
		if key.v6 {
			ask = multicast6(link.Attrs().Name)
		}
		m = &managedLink{
			client: &client{link: key.id(link), exchange: ask, now: uptime, changed: tx.Wake, kick: make(chan struct{}, 1)},
			stored: readLease(l.leaseFile(key, link)),
		}
		m.client.lease.Store(m.stored)
		l.managed[key] = m
	}
	carrier := hasCarrier(link)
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
	m.link, m.carrier, m.ownMTU, m.applied = link, carrier, ownMTU, m.applied && ownMTU == m.ownMTU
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
	addrs, err := netlink.AddrList(m.link, netlink.FAMILY_ALL)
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
	if c.MTU != 0 && !m.ownMTU && c.MTU != m.link.Attrs().MTU {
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
