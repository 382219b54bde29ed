package network

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// staticProtocol marks the routes from the settings. No routing daemon has this number.
const staticProtocol netlink.RouteProtocol = 107

func (p linkPlan) has(address netip.Prefix) bool {
	return slices.Contains(p.spec.Addresses, config.LinkAddress{Prefix: address})
}

// keeps reports whether some link is to have addr as a static address.
func (ps plans) keeps(addr netip.Addr) bool {
	return slices.ContainsFunc(ps, func(p linkPlan) bool {
		return slices.ContainsFunc(p.spec.Addresses, func(a config.LinkAddress) bool { return a.Addr() == addr })
	})
}

// dropAddress takes an address from a link. Unless it only moves to another, its
// connections end first, while their other ends can still be told. Both ends would
// otherwise wait for a time-out, and etcd's members among them.
func dropAddress(link netlink.Link, address netip.Prefix, ps plans) error {
	if !ps.keeps(address.Addr()) {
		resetConnections(address.Addr())
		defer resetConnections(address.Addr())
	}
	err := netlink.AddrDel(link, &netlink.Addr{IPNet: toIPNet(address)})
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return linkError(link, err)
	}
	slog.Info("removed an address", "link", link.Attrs().Name, "address", address)
	return nil
}

// dropAddresses removes the static addresses that the plans no longer have.
func (l *links) dropAddresses(s survey, ps plans) error {
	for name, addresses := range l.record.Addresses {
		link, exists := s.byName[name]
		var kept []netip.Prefix
		for _, address := range addresses {
			switch {
			case ps.named(name).has(address):
				kept = append(kept, address)
			case exists && !l.leased(link, address):
				if err := dropAddress(link, address, ps); err != nil {
					return err
				}
			}
		}
		if l.record.Addresses[name] = kept; kept == nil {
			delete(l.record.Addresses, name)
		}
	}
	return nil
}

func (l *links) addAddresses(link netlink.Link, p linkPlan) error {
	if len(p.spec.Addresses) == 0 {
		return nil
	}
	for _, address := range p.spec.Addresses {
		l.record.Addresses[p.name] = appendNew(l.record.Addresses[p.name], []netip.Prefix{address.Prefix})
	}
	present, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err := errors.Join(err, l.record.save()); err != nil {
		return err
	}
	var errs []error
	for _, address := range p.spec.Addresses {
		switch i := slices.IndexFunc(present, func(a netlink.Addr) bool { return toPrefix(a.IPNet) == address.Prefix }); {
		case i >= 0 && present[i].Flags&unix.IFA_F_DADFAILED != 0:
			errs = append(errs, fmt.Errorf("another machine has %s; choose a free address", address.Addr()))
		case i < 0 || present[i].Flags&unix.IFA_F_PERMANENT == 0:
			errs = append(errs, refused("the address "+address.String(), netlink.AddrReplace(link, &netlink.Addr{IPNet: toIPNet(address.Prefix)})))
			slog.Info("set an address", "link", p.name, "address", address)
		}
	}
	return cmp.Or(errs...)
}

// staticRoute is a route in a form that can be compared.
type staticRoute struct {
	to           netip.Prefix
	via          netip.Addr
	link, metric int
	// onLink tells the kernel to believe that a router outside the subnets is a neighbour.
	onLink bool
}

func (p linkPlan) routes(index int) (routes []staticRoute) {
	for _, r := range p.spec.AllRoutes() {
		routes = append(routes, staticRoute{
			to: r.To, via: r.Via, link: index, metric: cmp.Or(r.Metric, p.metric), onLink: r.Via.IsValid() && !p.spec.OnLink(r.Via),
		})
	}
	return routes
}

func (r staticRoute) forKernel() *netlink.Route {
	out := &netlink.Route{LinkIndex: r.link, Dst: toIPNet(r.to), Priority: r.metric, Protocol: staticProtocol, Scope: netlink.SCOPE_LINK}
	if r.via.IsValid() {
		out.Gw, out.Scope = r.via.AsSlice(), netlink.SCOPE_UNIVERSE
	}
	if r.onLink {
		out.Flags = int(netlink.FLAG_ONLINK)
	}
	return out
}

func staticRoutes() (routes []staticRoute, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		found, err := netlink.RouteListFiltered(family, &netlink.Route{Protocol: staticProtocol}, netlink.RT_FILTER_PROTOCOL)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			routes = append(routes, staticRoute{
				to: toPrefix(r.Dst), via: toAddr(r.Gw), link: r.LinkIndex, metric: r.Priority, onLink: r.Flags&int(netlink.FLAG_ONLINK) != 0,
			})
		}
	}
	return routes, nil
}

// setRoutes makes the static routes those of the plans.
func setRoutes(s survey, ps plans) error {
	present, err := staticRoutes()
	if err != nil {
		return err
	}
	var wanted []staticRoute
	for _, p := range ps {
		wanted = append(wanted, p.routes(s.byName[p.name].Attrs().Index)...)
	}
	var errs []error
	for _, r := range present {
		if !slices.Contains(wanted, r) {
			if err := netlink.RouteDel(r.forKernel()); !errors.Is(err, unix.ESRCH) {
				errs = append(errs, refused("to remove the route to "+r.to.String(), err))
			}
		}
	}
	for _, r := range wanted {
		if !slices.Contains(present, r) {
			errs = append(errs, ps.named(s.nameOf(r.link)).fault(refused("the route to "+r.to.String(), netlink.RouteReplace(r.forKernel()))))
		}
	}
	return errors.Join(errs...)
}
