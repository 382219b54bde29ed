package usernet

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"pgregory.net/rapid"
)

// No test opens a socket of the host: the outside is a function.
var (
	gatewayAddress = netip.MustParsePrefix("10.5.0.1/24")
	guestAddress   = netip.MustParseAddr("10.5.0.11")
	otherAddress   = netip.MustParseAddr("10.5.0.12")
	faraway        = netip.MustParseAddrPort("192.0.2.7:80")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newGateway returns a gateway, and the ports of its two machines.
func newGateway(t *testing.T, outside DialFunc) (g *Gateway, guest, other *Port) {
	ports := attach(new(Switch), 3)
	g = must(NewGateway(t.Context(), ports[0], GatewayConfig{Address: gatewayAddress, MAC: macOf(0), Outside: outside}))
	g.SetLeases([]Lease{{macOf(1), guestAddress}, {macOf(2), otherAddress}})
	t.Cleanup(ports[1].Detach)
	return g, ports[1], ports[2]
}

// bootGuest runs a network stack on port, which sends everything to the gateway.
func bootGuest(t *testing.T, port *Port) *stack.Stack {
	s := must(newStack(t.Context(), func(packet []byte) { port.Send(ethernet(macOf(1), macOf(0), ipv4.ProtocolNumber, packet)) }))
	if err := s.setAddress(netip.PrefixFrom(guestAddress, 24)); err != nil {
		t.Fatal(err)
	}
	s.AddRoute(tcpip.Route{Destination: header.IPv4EmptySubnet, NIC: nic})
	go func() {
		for frame := range port.Frames() {
			s.input(frame[header.EthernetMinimumSize:])
		}
	}()
	return s.Stack
}

func echo(conn net.Conn) {
	_, _ = io.Copy(conn, conn)
	_ = conn.Close()
}

func checkEcho(t *testing.T, conn net.Conn, size int) {
	t.Helper()
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.Read(sent)
	go func() { _, _ = conn.Write(sent) }()
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("the echo differs: %v", err)
	}
}

func TestDialIn(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	open := netip.AddrPortFrom(guestAddress, 9345)
	listener := must(gonet.ListenTCP(bootGuest(t, port), fullAddress(open), ipv4.ProtocolNumber))
	go func() { echo(must(listener.Accept())) }()
	checkEcho(t, must(g.Dial(t.Context(), open)), 4<<20)

	if _, err := g.Dial(t.Context(), netip.AddrPortFrom(guestAddress, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port gives %v", err)
	}
	if _, err := g.Dial(t.Context(), faraway); !errors.Is(err, syscall.EHOSTUNREACH) {
		t.Errorf("an address of no machine gives %v", err)
	}
}

func TestIsolatedGatewaySaysSoAtOnce(t *testing.T) {
	_, port, _ := newGateway(t, nil)
	guest := bootGuest(t, port)
	if _, err := gonet.DialContextTCP(t.Context(), guest, fullAddress(faraway), ipv4.ProtocolNumber); err == nil || !strings.Contains(err.Error(), "unreachable") {
		t.Errorf("dialling out gives %v", err)
	}
	nameserver := fullAddress(netip.AddrPortFrom(gatewayAddress.Addr(), 53))
	for _, conn := range []net.Conn{
		must(gonet.DialUDP(guest, nil, &nameserver, ipv4.ProtocolNumber)),
		must(gonet.DialTCP(guest, nameserver, ipv4.ProtocolNumber)),
	} {
		client := dns.Client{Timeout: time.Minute}
		answer, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("example.test.", dns.TypeA), &dns.Conn{Conn: conn})
		if err != nil || answer.Rcode != dns.RcodeNameError {
			t.Errorf("over %s, the answer is %v, %v", conn.LocalAddr().Network(), answer, err)
		}
	}
}

func TestUplink(t *testing.T) {
	dialled := make(chan string, 10)
	g, port, _ := newGateway(t, func(_ context.Context, network, address string) (net.Conn, error) {
		dialled <- network + " " + address
		near, far := net.Pipe()
		go echo(far)
		return near, nil
	})
	guest, target := bootGuest(t, port), fullAddress(faraway)
	checkEcho(t, must(gonet.DialTCP(guest, target, ipv4.ProtocolNumber)), 1<<20)
	checkEcho(t, must(gonet.DialUDP(guest, nil, &target, ipv4.ProtocolNumber)), 1000)
	for _, local := range []string{"127.0.0.1", "0.0.0.0", "169.254.1.1", "::1", "::ffff:127.0.0.1", "fe80::1", "224.0.0.1"} {
		flow := stack.TransportEndpointID{LocalAddress: toStack(netip.MustParseAddr(local)), LocalPort: 80}
		if _, err := g.uplink.dialOut(t.Context(), "tcp", flow); err == nil {
			t.Errorf("%s counts as outside", local)
		}
	}
	if got := []string{<-dialled, <-dialled}; !slices.Equal(got, []string{"tcp 192.0.2.7:80", "udp 192.0.2.7:80"}) || len(dialled) > 0 {
		t.Errorf("dialled %v, and %d more", got, len(dialled))
	}
}

func TestGatewayAnswersARPOnlyForItself(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	for _, target := range []netip.Addr{otherAddress, guestAddress, gatewayAddress.Addr()} {
		request := header.ARP(make([]byte, header.ARPSize))
		request.SetIPv4OverEthernet()
		request.SetOp(header.ARPRequest)
		copy(request.HardwareAddressSender(), macOf(1))
		copy(request.ProtocolAddressTarget(), target.AsSlice())
		g.receive(ethernet(macOf(1), everyone, header.ARPProtocolNumber, request))
	}
	reply := header.ARP((<-port.Frames())[header.EthernetMinimumSize:])
	if !bytes.Equal(reply.ProtocolAddressSender(), gatewayAddress.Addr().AsSlice()) || !bytes.Equal(reply.HardwareAddressSender(), macOf(0)) {
		t.Errorf("the first reply is %x", []byte(reply))
	}
}

func TestGatewayDoesNotRouteBetweenMachines(t *testing.T) {
	g, guest, other := newGateway(t, nil)
	for _, to := range []netip.AddrPort{netip.AddrPortFrom(otherAddress, 9), faraway} {
		g.receive(ethernet(macOf(1), macOf(0), ipv4.ProtocolNumber, udpPacket(netip.AddrPortFrom(guestAddress, 9), to, nil)))
	}
	// The refusal of the second packet shows that the first has been dealt with.
	<-guest.Frames()
	for len(other.Frames()) > 0 {
		if to := header.Ethernet(<-other.Frames()).DestinationAddress(); to == tcpip.LinkAddress(macOf(2)) {
			t.Error("the gateway passed the packet on")
		}
	}
}

// askDHCP returns the gateway's answer, or nil.
func askDHCP(g *Gateway, port *Port, request *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	packet := udpPacket(netip.AddrPortFrom(netip.IPv4Unspecified(), 68), netip.AddrPortFrom(broadcast, 67), request.ToBytes())
	if g.receive(ethernet(request.ClientHWAddr, everyone, ipv4.ProtocolNumber, packet)); len(port.Frames()) == 0 {
		return nil
	}
	return must(dhcpv4.FromBytes(header.UDP(header.IPv4((<-port.Frames())[header.EthernetMinimumSize:]).Payload()).Payload()))
}

func TestDHCP(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	offer := askDHCP(g, port, must(dhcpv4.NewDiscovery(macOf(1))))
	request := must(dhcpv4.NewRequestFromOffer(offer))
	ack := askDHCP(g, port, request)
	got := []string{ack.MessageType().String(), ack.YourIPAddr.String(), ack.SubnetMask().String(), ack.Router()[0].String(), ack.DNS()[0].String()}
	if !slices.Equal(got, []string{"ACK", "10.5.0.11", "ffffff00", "10.5.0.1", "10.5.0.1"}) {
		t.Errorf("the lease is %v", got)
	}
	if renewed := askDHCP(g, port, must(dhcpv4.NewRenewFromAck(ack))); renewed.MessageType() != dhcpv4.MessageTypeAck {
		t.Errorf("a renewal gets %v", renewed)
	}
	if answer := askDHCP(g, port, must(dhcpv4.NewDiscovery(macOf(9)))); answer != nil {
		t.Errorf("a stranger gets %v", answer)
	}
	g.SetLeases([]Lease{{macOf(1), otherAddress}})
	if answer := askDHCP(g, port, request); answer.MessageType() != dhcpv4.MessageTypeNak {
		t.Errorf("asking for an old address gets %v", answer)
	}
}

func TestGatewaySurvivesDamagedFrames(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	discover := must(dhcpv4.NewDiscovery(macOf(1)))
	packet := udpPacket(netip.AddrPortFrom(netip.IPv4Unspecified(), 68), netip.AddrPortFrom(broadcast, 67), discover.ToBytes())
	rapid.Check(t, func(t *rapid.T) {
		kind := rapid.SampledFrom([]tcpip.NetworkProtocolNumber{ipv4.ProtocolNumber, header.ARPProtocolNumber}).Draw(t, "kind")
		damaged := slices.Clone(packet)
		for at, b := range rapid.MapOfN(rapid.IntRange(0, 40), rapid.Byte(), 0, 4).Draw(t, "damage") {
			damaged[at] = b
		}
		cut := rapid.IntRange(0, len(packet)).Draw(t, "cut")
		g.receive(ethernet(macOf(1), macOf(0), kind, damaged[:len(packet)-cut]))
		for len(port.Frames()) > 0 {
			<-port.Frames()
		}
		if askDHCP(g, port, discover) == nil {
			t.Fatal("the gateway no longer answers")
		}
	})
}
