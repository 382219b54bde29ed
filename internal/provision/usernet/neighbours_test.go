package usernet

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

func TestGatewayFindsAStaticAddressOnAVLAN(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	static := netip.MustParsePrefix("10.5.0.200/24")
	// A gateway's frames serve as well for a machine.
	wire := attach(new(Switch), 2)
	guest := &Gateway{port: wire[0], config: GatewayConfig{Address: static, MAC: macOf(1)}}
	guest.send(neighbour{multicast, 100}, header.IPv6ProtocolNumber, nil)
	g.receive(<-wire[1].Frames())

	g.seek(static.Addr())
	for _, want := range []uint16{0, 100} {
		protocol, payload, vlan := untag(<-port.Frames())
		if protocol != header.ARPProtocolNumber || vlan != want || !bytes.Equal(header.ARP(payload).ProtocolAddressTarget(), static.Addr().AsSlice()) {
			t.Fatalf("the gateway sent %x on VLAN %d, and should ask on %d", payload, vlan, want)
		}
	}
	guest.send(neighbour{macOf(0), 100}, header.ARPProtocolNumber, guest.arp(header.ARPReply, macOf(0), gatewayAddress.Addr().AsSlice()))
	g.receive(<-wire[1].Frames())

	packet := udpPacket(faraway, netip.AddrPortFrom(static.Addr(), 9), nil)
	g.deliver(packet)
	frame := header.Ethernet(<-port.Frames())
	if _, payload, vlan := untag(frame); vlan != 100 || !bytes.Equal(payload, packet) || string(frame.DestinationAddress()) != string(macOf(1)) {
		t.Errorf("the gateway sent %x", []byte(frame))
	}
}

func TestALeaseTakesAnAddressBack(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	g.learn(guestAddress, neighbour{macOf(2), 100})
	askDHCP(g, port, must(dhcpv4.NewDiscovery(macOf(1))))
	if who, _ := g.find(guestAddress); who.vlan != 0 || !bytes.Equal(who.mac, macOf(1)) {
		t.Errorf("the address leads to %v", who)
	}
}
