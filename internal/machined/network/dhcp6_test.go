package network

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/dhcpv6/server6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
)

func granting(addr netip.Addr, renew, valid time.Duration) dhcpv6.Modifier {
	ia := &dhcpv6.OptIANA{IaId: onlyIAID, T1: renew}
	ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: addr.AsSlice(), ValidLifetime: valid})
	return dhcpv6.WithOption(ia)
}

func TestAnyReplyGivesAUsableLeaseOrNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour, 0xffffffff * time.Second})
		addr := ip(rapid.SampledFrom([]string{"2001:db8::5", "::", "fe80::1", "ff02::1", "::ffff:192.0.2.1"}).Draw(t, "address"))
		valid, failing := times.Draw(t, "valid"), rapid.Bool().Draw(t, "failing")
		reply, _ := dhcpv6.NewMessage(granting(addr, times.Draw(t, "renew"), valid), dhcpv6.WithDomainSearchList(rapid.String().Draw(t, "search")))
		if failing {
			reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusUnspecFail})
		}
		l, err := parseLease6(reply, time.Minute)
		usable := addr == ip("2001:db8::5") && valid > 0
		if (err == nil) != (usable && !failing) || errors.Is(err, errRefused) != (!usable && !failing) {
			t.Fatalf("got %+v, %v", l, err)
		}
		if err == nil && (l.Renew <= time.Minute || l.Renew >= l.Expiry || strings.ContainsAny(strings.Join(l.Config.Search, ""), " \n\x00")) {
			t.Fatalf("got %+v", l)
		}
	})
}

// serve6 leases 2001:db8::host on the link "server", and counts the renewals.
func serve6(t *testing.T, host, renewals *atomic.Int32) {
	server, err := server6.NewServer("server", nil, func(conn net.PacketConn, peer net.Addr, m dhcpv6.DHCPv6) {
		request, addr, valid := m.(*dhcpv6.Message), ip("2001:db8::").As16(), time.Hour
		addr[15] = byte(host.Load())
		if request.MessageType == dhcpv6.MessageTypeRebind {
			renewals.Add(1)
			if asked := toAddr(request.Options.OneIANA().Options.OneAddress().IPv6Addr).As16(); asked != addr {
				addr, valid = asked, 0
			}
		}
		reply, _ := dhcpv6.NewMessage(granting(netip.AddrFrom16(addr), time.Second, valid), dhcpv6.WithDNS(ip("2001:db8::53").AsSlice()),
			dhcpv6.WithClientID(request.Options.ClientID()), dhcpv6.WithServerID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: make([]byte, 6)}))
		reply.TransactionID, reply.MessageType = request.TransactionID, dhcpv6.MessageTypeReply
		if request.MessageType == dhcpv6.MessageTypeSolicit {
			reply.MessageType = dhcpv6.MessageTypeAdvertise
		}
		_, _ = conn.WriteTo(reply.ToBytes(), peer)
	})
	must(t, err)
	go func() { _ = server.Serve() }()
}

// advertise answers each router solicitation from fe80::1, with the prefix 2001:db8:5::/64.
func advertise(t *testing.T) {
	link, err := netlink.LinkByName("server")
	must(t, err)
	index := uint32(link.Attrs().Index)
	must(t, netlink.AddrAdd(link, &netlink.Addr{IPNet: toIPNet(prefixes("fe80::1/64")[0]), Flags: unix.IFA_F_NODAD}))
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6)
	must(t, errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255),
		unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: netip.IPv6LinkLocalAllRouters().As16(), Interface: index})))
	source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: ip("fe80::1").As16(), Ifindex: index})
	advertisement := slices.Concat([]byte{134, 0, 0, 0, 64, 0, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0},
		[]byte{3, 4, 64, 0xc0, 0, 0, 7, 8, 0, 0, 7, 8, 0, 0, 0, 0}, ip("2001:db8:5::").AsSlice())
	go func() {
		for packet := make([]byte, 1500); ; {
			if n, _ := unix.Read(fd, packet); n > 0 && packet[0] == 133 {
				_ = unix.Sendmsg(fd, advertisement, source, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: index}, 0)
			}
		}
	}()
}

func TestSLAACAndDHCPv6ComeAndGo(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	const card, slaac, router = "a: {" + byMAC + ", dhcp4: false", "2001:db8:5::ff:fe00:a/64", " ::/0>fe80::1"
	b := newBench(t)
	var host, renewals atomic.Int32
	host.Store(5)
	serve6(t, &host, &renewals)
	advertise(t)
	b.expect("eth0/1500[" + slaac + "]" + router)

	b.set(card + ", slaac: false, dhcp6: true}")
	b.expect("eth0/1500[2001:db8::5/128]" + router)
	if held, _ := leases.Get(b.graph); !slices.Contains(held["eth0:6"].Nameservers, ip("2001:db8::53")) {
		t.Errorf("the leases are %+v", held)
	}
	graphtest.Await(t, b.graph, "a renewal", func() bool { return renewals.Load() > 0 })
	host.Store(6)
	b.expect("eth0/1500[2001:db8::6/128]" + router)

	b.set(card + ", slaac: false}")
	b.expect("eth0/1500[]")
	b.set(card + "}")
	b.expect("eth0/1500[" + slaac + "]" + router)
}
