package usernet

import (
	"context"
	"fmt"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

const nic tcpip.NICID = 1

// ipStack is a gVisor stack with one link, which carries bare IP packets.
type ipStack struct {
	*stack.Stack
	link *channel.Endpoint
}

// newStack passes what the stack sends to output, until ctx ends.
func newStack(ctx context.Context, output func(packet []byte)) (*ipStack, error) {
	s := &ipStack{
		Stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
		link: channel.New(queueLength, MTU, ""),
	}
	context.AfterFunc(ctx, s.Close)
	err := stackErrors(
		s.CreateNIC(nic, s.link),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		// RACK takes the pauses of an emulated machine for loss.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPRecovery(0))))
	if err != nil {
		return nil, err
	}
	go func() {
		for packet := s.link.ReadContext(ctx); packet != nil; packet = s.link.ReadContext(ctx) {
			data := packet.ToBuffer()
			output(data.Flatten())
			data.Release()
			packet.DecRef()
		}
	}()
	return s, nil
}

// input hands the stack a copy of a packet.
func (s *ipStack) input(packet []byte) {
	protocol := ipv4.ProtocolNumber
	if header.IPVersion(packet) == header.IPv6Version {
		protocol = ipv6.ProtocolNumber
	}
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	defer p.DecRef()
	s.link.InjectInbound(protocol, p)
}

// setAddress makes the stack a host in an IPv4 subnet.
func (s *ipStack) setAddress(address netip.Prefix) error {
	own := tcpip.AddressWithPrefix{Address: toStack(address.Addr()), PrefixLen: address.Bits()}
	s.AddRoute(tcpip.Route{Destination: own.Subnet(), NIC: nic})
	return stackErrors(s.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: own}, stack.AddressProperties{}))
}

// stackErrors returns the first of gVisor's errors, which are not Go's.
func stackErrors(errs ...tcpip.Error) error {
	for _, err := range errs {
		if err != nil {
			return fmt.Errorf("set up a network stack: %s", err)
		}
	}
	return nil
}

func toStack(addr netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(addr.AsSlice()) }

func fromStack(addr tcpip.Address) netip.Addr {
	converted, _ := netip.AddrFromSlice(addr.AsSlice())
	return converted
}

func fullAddress(addr netip.AddrPort) tcpip.FullAddress {
	return tcpip.FullAddress{NIC: nic, Addr: toStack(addr.Addr()), Port: addr.Port()}
}
