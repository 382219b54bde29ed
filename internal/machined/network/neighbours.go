package network

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/neighbour"
)

// tuning is what a link's sysctls were last set for.
type tuning struct{ advertisements, slaac, static bool }

// tune writes a link's sysctls only when its plan changes, so that the node's own sysctls stand.
func (l *links) tune(link netlink.Link, p linkPlan) {
	// DHCPv6 gives no routes. Those come in router advertisements.
	want := tuning{advertisements: p.auto.SLAAC || p.auto.DHCP6, slaac: p.auto.SLAAC, static: len(p.spec.Addresses) > 0}
	was, known := l.tuned[link.Attrs().Index]
	if known && was == want {
		return
	}
	l.tuned[link.Attrs().Index] = want
	set := func(family, key string, on bool, value string) {
		if !on {
			value = "0"
		}
		// A kernel without IPv6 has no such file.
		_ = os.WriteFile(filepath.Join("/proc/sys/net", family, "conf", p.name, key), []byte(value), 0o644)
	}
	// With 1, forwarding, which pods need, would end router advertisements.
	set("ipv6", "accept_ra", want.advertisements, "2")
	set("ipv6", "autoconf", want.slaac, "1")
	if want.static {
		// Otherwise the first address of a subnet takes the others with it when it goes.
		set("ipv4", "promote_secondaries", true, "1")
		set("ipv6", "ndisc_notify", true, "1")
	}
	err := forgetAdvertised(link, want)
	if known && want.advertisements && hasCarrier(link) {
		err = errors.Join(err, solicitRouters(link))
	}
	if err != nil {
		slog.Warn("a change of SLAAC takes effect only in time", "link", p.name, "error", err)
	}
}

// forgetAdvertised removes what routers gave, and the link is no longer to take.
func forgetAdvertised(link netlink.Link, want tuning) error {
	if want.slaac {
		return nil
	}
	addrs, err := netlink.AddrList(link, netlink.FAMILY_V6)
	for _, addr := range addrs {
		if addr.Flags&unix.IFA_F_PERMANENT == 0 && !floats(addr) {
			err = errors.Join(err, dropAddress(link, toPrefix(addr.IPNet), nil))
		}
	}
	if want.advertisements {
		return err
	}
	filter := &netlink.Route{LinkIndex: link.Attrs().Index, Protocol: unix.RTPROT_RA}
	routes, listErr := netlink.RouteListFiltered(netlink.FAMILY_V6, filter, netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL)
	for _, route := range routes {
		err = errors.Join(err, netlink.RouteDel(&route))
	}
	return errors.Join(err, listErr)
}

// solicitRouters asks for an advertisement. The kernel does so only when a link
// comes up, and the next unasked one can be half an hour away.
func solicitRouters(link netlink.Link) error {
	const routerSolicitation, neighbourHops = 133, 255
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	routers := &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllRouters().As16(), ZoneId: uint32(link.Attrs().Index)}
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, neighbourHops),
		unix.Sendto(fd, []byte{routerSolicitation, 0, 0, 0, 0, 0, 0, 0}, unix.MSG_DONTWAIT, routers),
		unix.Close(fd))
}

// announcement is a static IPv4 address on a link.
type announcement struct {
	link int
	addr netip.Addr
}

// announce tells the neighbours of each address once, and again when its link
// comes back. They may remember another card or another machine for it.
func (l *links) announce(s survey, ps plans) {
	var current []announcement
	for _, p := range ps {
		link := s.byName[p.name]
		for _, address := range p.spec.Addresses {
			if !address.Addr().Is4() || link.Attrs().RawFlags&unix.IFF_RUNNING == 0 {
				continue
			}
			a := announcement{link.Attrs().Index, address.Addr()}
			if current = append(current, a); slices.Contains(l.announced, a) {
				continue
			}
			if err := neighbour.Announce(link, a.addr); err != nil {
				slog.Warn("could not announce an address", "link", p.name, "address", a.addr, "error", err)
			}
		}
	}
	l.announced = current
}
