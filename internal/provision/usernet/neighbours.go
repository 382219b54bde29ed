package usernet

import (
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// vlanType marks a frame with an 802.1Q tag.
const vlanType tcpip.NetworkProtocolNumber = 0x8100

const (
	vlanTagSize = 4
	vlanIDMask  = 0xfff
)

// neighbour is the way to a machine. The gateway's one subnet is on every VLAN, and 0 stands for none.
type neighbour struct {
	mac  net.HardwareAddr
	vlan uint16
}

// untag returns what a frame carries, and on which VLAN.
func untag(frame header.Ethernet) (protocol tcpip.NetworkProtocolNumber, payload []byte, vlan uint16) {
	protocol, payload = frame.Type(), frame[header.EthernetMinimumSize:]
	if protocol != vlanType || len(payload) < vlanTagSize {
		return protocol, payload, 0
	}
	return tcpip.NetworkProtocolNumber(binary.BigEndian.Uint16(payload[2:])), payload[vlanTagSize:], binary.BigEndian.Uint16(payload) & vlanIDMask
}

func (g *Gateway) send(to neighbour, protocol tcpip.NetworkProtocolNumber, payload []byte) {
	if to.vlan != 0 {
		tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, to.vlan), uint16(protocol))
		protocol, payload = vlanType, append(tag, payload...)
	}
	g.port.Send(ethernet(g.config.MAC, to.mac, protocol, payload))
}

func (g *Gateway) noteVLAN(vlan uint16) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.vlans[vlan] = true
}

// learn notes who has an address. The subnet bounds the table.
func (g *Gateway) learn(addr netip.Addr, who neighbour) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.config.Address.Contains(addr) {
		g.neighbours[addr] = who
	}
}

// find goes by what machines have said, and else by the leases.
func (g *Gateway) find(addr netip.Addr) (neighbour, bool) {
	lease, leased := g.findLease(func(l Lease) bool { return l.Address == addr })
	g.mu.Lock()
	defer g.mu.Unlock()
	if who, known := g.neighbours[addr]; known {
		return who, true
	}
	return neighbour{mac: lease.MAC}, leased
}

// seek asks who has an address, on every VLAN that is in use.
func (g *Gateway) seek(addr netip.Addr) {
	g.mu.Lock()
	vlans := slices.Sorted(maps.Keys(g.vlans))
	g.mu.Unlock()
	for _, vlan := range vlans {
		g.send(neighbour{net.HardwareAddr(header.EthernetBroadcastAddress), vlan}, header.ARPProtocolNumber, g.arp(header.ARPRequest, nil, addr.AsSlice()))
	}
}

func (g *Gateway) arp(op header.ARPOp, targetMAC, target []byte) header.ARP {
	packet := header.ARP(make([]byte, header.ARPSize))
	packet.SetIPv4OverEthernet()
	packet.SetOp(op)
	copy(packet.HardwareAddressSender(), g.config.MAC)
	copy(packet.ProtocolAddressSender(), g.config.Address.Addr().AsSlice())
	copy(packet.HardwareAddressTarget(), targetMAC)
	copy(packet.ProtocolAddressTarget(), target)
	return packet
}

func (g *Gateway) receiveARP(packet header.ARP, vlan uint16) {
	if !packet.IsValid() {
		return
	}
	sender := neighbour{packet.HardwareAddressSender(), vlan}
	g.learn(netip.AddrFrom4([4]byte(packet.ProtocolAddressSender())), sender)
	if packet.Op() == header.ARPRequest && netip.AddrFrom4([4]byte(packet.ProtocolAddressTarget())) == g.config.Address.Addr() {
		g.send(sender, header.ARPProtocolNumber, g.arp(header.ARPReply, sender.mac, packet.ProtocolAddressSender()))
	}
}
