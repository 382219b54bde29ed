package network

import (
	"net"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dhcpServer leases 192.0.2.host, and is silent while host is zero.
type dhcpServer struct {
	host, renewals atomic.Int32
}

func (s *dhcpServer) handle(conn net.PacketConn, _ net.Addr, req *dhcpv4.DHCPv4) {
	addr, router := net.IP{192, 0, 2, byte(s.host.Load())}, net.IP{198, 51, 100, 1}
	kind := dhcpv4.MessageTypeAck
	switch {
	case addr[3] == 0:
		return
	case req.MessageType() == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case req.ClientIPAddr.Equal(addr):
		s.renewals.Add(1)
	case !req.ClientIPAddr.IsUnspecified():
		kind = dhcpv4.MessageTypeNak
	}
	reply, err := dhcpv4.NewReplyFromRequest(req, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(addr),
		dhcpv4.WithNetmask(net.CIDRMask(24, 32)), dhcpv4.WithRouter(router), dhcpv4.WithLeaseTime(3600),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)), dhcpv4.WithOption(dhcpv4.OptRenewTimeValue(time.Second)))
	if err == nil {
		_, _ = conn.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
	}
}

func TestDHCPOnARealLink(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	// Both ends are in one namespace, so the server sees its own address as the source.
	must(t, os.WriteFile("/proc/sys/net/ipv4/conf/all/rp_filter", []byte("0"), 0o644))
	must(t, os.WriteFile("/proc/sys/net/ipv4/conf/default/rp_filter", []byte("0"), 0o644))
	far := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "server", Flags: net.FlagUp}, PeerName: "eth0"}
	must(t, netlink.LinkAdd(far))
	var dhcp dhcpServer
	server, err := server4.NewServer("server", &net.UDPAddr{Port: dhcpv4.ServerPort}, dhcp.handle)
	must(t, err)
	go func() { _ = server.Serve() }()

	dir := t.TempDir()
	boot := func() (*graph.Graph, func()) {
		l := &links{dir: dir, physical: func(link netlink.Link) bool { return link.Attrs().Name == "eth0" }}
		source, do := graphtest.Source(resources.ClaimCode)
		g, stop := graphtest.Run(t, l.controller(), addressController(), source)
		do(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, identity.ClaimCode{}) })
		return g, stop
	}
	expect := func(g *graph.Graph, addr string) {
		t.Helper()
		graphtest.Await(t, g, addr+" and a default route", func() bool {
			set, _ := resources.Addresses.Get(g)
			held, _ := leases.Get(g)
			routes, _ := defaultRoutes(netlink.FAMILY_V4)
			return len(set.All) == 1 && slices.Contains(set.Node, ip(addr)) && held["eth0"].Address.Addr() == ip(addr) && len(routes) == 1
		})
	}
	dhcp.host.Store(11)
	g, crash := boot()
	expect(g, "192.0.2.11")
	graphtest.Await(t, g, "a renewal", func() bool { return dhcp.renewals.Load() > 0 })

	crash()
	dhcp.host.Store(0)
	g, _ = boot()
	expect(g, "192.0.2.11")

	dhcp.host.Store(12)
	expect(g, "192.0.2.12")
}
