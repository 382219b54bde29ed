package usernet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

const (
	// maxDialing is how many outbound connections may be under way at once.
	maxDialing  = 256
	dialTimeout = 30 * time.Second
	// udpIdle is how long a UDP flow lasts without a packet.
	udpIdle = time.Minute
)

// DialFunc opens a "tcp" or "udp" socket to the outside, as net.Dialer does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Uplink translates the machines' TCP and UDP flows to sockets of the host.
type Uplink struct {
	stack *ipStack
	dial  DialFunc
}

// NewUplink passes the IP packets that come back to deliver, until ctx ends.
func NewUplink(ctx context.Context, dial DialFunc, deliver func(packet []byte)) (*Uplink, error) {
	s, err := newStack(ctx, deliver)
	if err != nil {
		return nil, err
	}
	u := &Uplink{stack: s, dial: dial}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	s.SetTransportProtocolHandler(tcp.ProtocolNumber,
		tcp.NewForwarder(s.Stack, 0, maxDialing, func(r *tcp.ForwarderRequest) { u.forwardTCP(ctx, r) }).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber,
		udp.NewForwarder(s.Stack, func(r *udp.ForwarderRequest) { u.forwardUDP(ctx, r) }).HandlePacket)
	// The stack plays every host in the world.
	return u, stackErrors(s.SetPromiscuousMode(nic, true), s.SetSpoofing(nic, true))
}

// Send takes an IP packet from a machine, and does not keep it.
func (u *Uplink) Send(packet []byte) {
	var protocol tcpip.TransportProtocolNumber
	switch version := header.IPVersion(packet); {
	case version == header.IPv4Version && len(packet) >= header.IPv4MinimumSize:
		protocol = header.IPv4(packet).TransportProtocol()
	case version == header.IPv6Version && len(packet) >= header.IPv6MinimumSize:
		protocol = header.IPv6(packet).TransportProtocol()
	}
	// The stack would answer a ping itself, for a host that may not exist.
	if protocol == tcp.ProtocolNumber || protocol == udp.ProtocolNumber {
		u.stack.input(packet)
	}
}

func (u *Uplink) dialOut(ctx context.Context, network string, flow stack.TransportEndpointID) (net.Conn, error) {
	target := netip.AddrPortFrom(fromStack(flow.LocalAddress), flow.LocalPort)
	// The host's loopback services, and a cloud's link-local metadata, are not the outside.
	if !target.Addr().Unmap().IsGlobalUnicast() {
		return nil, errors.New("not an outside address")
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return u.dial(ctx, network, target.String())
}

// forwardTCP dials first, so that the machine's handshake succeeds only if the real one did.
func (u *Uplink) forwardTCP(ctx context.Context, r *tcp.ForwarderRequest) {
	outside, err := u.dialOut(ctx, "tcp", r.ID())
	if err != nil {
		r.Complete(true)
		return
	}
	var events waiter.Queue
	endpoint, refused := r.CreateEndpoint(&events)
	r.Complete(refused != nil)
	if refused != nil {
		_ = outside.Close()
		return
	}
	// A machine that loses power closes nothing.
	endpoint.SocketOptions().SetKeepAlive(true)
	localnet.Splice(gonet.NewTCPConn(&events, endpoint), outside)
}

// forwardUDP runs in the stack's receive path, and so must not block.
func (u *Uplink) forwardUDP(ctx context.Context, r *udp.ForwarderRequest) {
	var events waiter.Queue
	endpoint, refused := r.CreateEndpoint(&events)
	if refused != nil {
		return
	}
	inside, flow := gonet.NewUDPConn(&events, endpoint), r.ID()
	go func() {
		defer func() { _ = inside.Close() }()
		outside, err := u.dialOut(ctx, "udp", flow)
		if err != nil {
			return
		}
		idle := time.AfterFunc(udpIdle, func() { _ = outside.Close() })
		defer idle.Stop()
		go relayDatagrams(outside, inside, idle)
		relayDatagrams(inside, outside, idle)
	}()
}

func relayDatagrams(to, from net.Conn, idle *time.Timer) {
	defer func() { _ = to.Close() }()
	for datagram := make([]byte, header.UDPMaximumSize); ; {
		n, err := from.Read(datagram)
		if err != nil {
			return
		}
		idle.Reset(udpIdle)
		if _, err := to.Write(datagram[:n]); err != nil {
			return
		}
	}
}
