package usernet

import (
	"bytes"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const leaseTime = 24 * time.Hour

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func isDHCP(packet header.IPv4) bool {
	return packet.TransportProtocol() == header.UDPProtocolNumber && packet.FragmentOffset() == 0 &&
		len(packet.Payload()) >= header.UDPMinimumSize && header.UDP(packet.Payload()).DestinationPort() == dhcpv4.ServerPort
}

func (g *Gateway) answerDHCP(packet header.IPv4, vlan uint16) {
	request, err := dhcpv4.FromBytes(header.UDP(packet.Payload()).Payload())
	if err != nil {
		return
	}
	lease, ok := g.findLease(func(l Lease) bool { return bytes.Equal(l.MAC, request.ClientHWAddr) })
	if !ok {
		return
	}
	reply, to := AnswerDHCP(request, g.config.Address, lease.Address, g.config.Netboot.options(request, g.config.Address.Addr().AsSlice())...)
	if reply == nil {
		return
	}
	answer := udpPacket(netip.AddrPortFrom(g.config.Address.Addr(), dhcpv4.ServerPort), to, reply.ToBytes())
	g.learn(lease.Address, neighbour{lease.MAC, vlan})
	g.send(neighbour{lease.MAC, vlan}, header.IPv4ProtocolNumber, answer)
}

// AnswerDHCP returns the reply, if any, to a machine whose address is fixed, and where to send it.
func AnswerDHCP(request *dhcpv4.DHCPv4, gateway netip.Prefix, address netip.Addr, more ...dhcpv4.Modifier) (*dhcpv4.DHCPv4, netip.AddrPort) {
	// Only a client that renews can take a packet for its own address.
	to := broadcast
	if request.ClientIPAddr.Equal(address.AsSlice()) {
		to = address
	}
	return dhcpReply(request, gateway, address, more...), netip.AddrPortFrom(to, dhcpv4.ClientPort)
}

func dhcpReply(request *dhcpv4.DHCPv4, gateway netip.Prefix, address netip.Addr, more ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	server, yours := net.IP(gateway.Addr().AsSlice()), net.IP(address.AsSlice())
	kind := replyType(request, server, yours)
	if kind == dhcpv4.MessageTypeNone {
		return nil
	}
	options := []dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server))}
	if kind != dhcpv4.MessageTypeNak {
		options = append(options,
			dhcpv4.WithYourIP(yours),
			dhcpv4.WithNetmask(net.CIDRMask(gateway.Bits(), gateway.Addr().BitLen())),
			dhcpv4.WithRouter(server),
			dhcpv4.WithDNS(server),
			dhcpv4.WithOption(dhcpv4.OptNTPServers(server)),
			dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(leaseTime)))
		options = append(options, more...)
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, options...)
	if err != nil {
		return nil
	}
	return reply
}

func replyType(request *dhcpv4.DHCPv4, server, yours net.IP) dhcpv4.MessageType {
	wanted := request.RequestedIPAddress()
	if wanted == nil {
		wanted = request.ClientIPAddr
	}
	switch chosen := request.ServerIdentifier(); {
	case request.OpCode != dhcpv4.OpcodeBootRequest, chosen != nil && !chosen.Equal(server):
		return dhcpv4.MessageTypeNone
	case request.MessageType() == dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case request.MessageType() != dhcpv4.MessageTypeRequest:
		return dhcpv4.MessageTypeNone
	case wanted.Equal(yours):
		return dhcpv4.MessageTypeAck
	default:
		return dhcpv4.MessageTypeNak
	}
}

// udpPacket builds an IPv4 datagram, without the checksum that UDP may leave out.
func udpPacket(from, to netip.AddrPort, payload []byte) []byte {
	const ttl = 64
	packet := header.IPv4(append(make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize), payload...))
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), TTL: ttl, Protocol: uint8(header.UDPProtocolNumber),
		SrcAddr: toStack(from.Addr()), DstAddr: toStack(to.Addr()),
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	header.UDP(packet.Payload()).Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: packet.PayloadLength()})
	return packet
}
