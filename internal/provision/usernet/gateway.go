package usernet

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/keelson-os/keelson/internal/provision/resolver"
)

// GatewayConfig describes a gateway.
type GatewayConfig struct {
	// Address is IPv4, with the length of the subnet.
	Address  netip.Prefix
	MAC      net.HardwareAddr
	Resolver resolver.Resolver
	// Outside is the way out. Without it, the gateway is isolated.
	Outside DialFunc
	// Netboot is nil unless machines boot from the network.
	Netboot *Netboot
}

// Lease is the one address that a machine gets.
type Lease struct {
	MAC     net.HardwareAddr
	Address netip.Addr
}

// Gateway is the router of a switch. It does Ethernet, VLANs and ARP itself,
// and leaves IP and above to gVisor.
type Gateway struct {
	config GatewayConfig
	port   *Port
	stack  *ipStack
	uplink *Uplink // nil if isolated
	noNTP  atomic.Bool

	mu         sync.Mutex
	leases     []Lease
	neighbours map[netip.Addr]neighbour
	vlans      map[uint16]bool
}

// NewGateway serves on port until ctx ends.
func NewGateway(ctx context.Context, port *Port, config GatewayConfig) (g *Gateway, err error) {
	context.AfterFunc(ctx, port.Detach)
	g = &Gateway{config: config, port: port, neighbours: map[netip.Addr]neighbour{}, vlans: map[uint16]bool{0: true}}
	if g.stack, err = newStack(ctx, g.deliver); err != nil {
		return nil, err
	}
	// A router with no route says so, and the sender need not wait for a time-out.
	routing := stackErrors(g.stack.SetForwardingDefaultAndAllNICs(ipv4.ProtocolNumber, true))
	if err := errors.Join(routing, g.stack.setAddress(config.Address), g.serveDNS(ctx), g.serveNTP(ctx), g.serveNetboot(ctx)); err != nil {
		return nil, err
	}
	if config.Outside != nil {
		if g.uplink, err = NewUplink(ctx, config.Outside, g.deliver); err != nil {
			return nil, err
		}
	}
	go func() {
		for frame := range port.Frames() {
			g.receive(frame)
		}
	}()
	return g, nil
}

func (g *Gateway) serveDNS(ctx context.Context) error {
	addr := fullAddress(netip.AddrPortFrom(g.config.Address.Addr(), resolver.Port))
	udp, err := gonet.DialUDP(g.stack.Stack, &addr, nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	tcp, err := gonet.ListenTCP(g.stack.Stack, addr, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	g.config.Resolver.Serve(ctx, udp, tcp)
	return nil
}

// SetLeases replaces the machines that the gateway knows.
func (g *Gateway) SetLeases(leases []Lease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, lease := range leases {
		if !slices.ContainsFunc(g.leases, func(old Lease) bool { return old.Address == lease.Address && bytes.Equal(old.MAC, lease.MAC) }) {
			delete(g.neighbours, lease.Address)
		}
	}
	g.leases = leases
}

func (g *Gateway) findLease(match func(Lease) bool) (Lease, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, lease := range g.leases {
		if match(lease) {
			return lease, true
		}
	}
	return Lease{}, false
}

// Dial connects to a machine.
func (g *Gateway) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	if !g.config.Address.Contains(addr.Addr()) {
		return nil, syscall.EHOSTUNREACH
	}
	if _, known := g.find(addr.Addr()); !known {
		g.seek(addr.Addr())
	}
	conn, err := gonet.DialContextTCP(ctx, g.stack.Stack, fullAddress(addr), ipv4.ProtocolNumber)
	// gonet keeps only the words of an error.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Err.Error() == new(tcpip.ErrConnectionRefused).String() {
		op.Err = syscall.ECONNREFUSED
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (g *Gateway) receive(frame header.Ethernet) {
	protocol, payload, vlan := untag(frame)
	g.noteVLAN(vlan)
	to := frame.DestinationAddress()
	if to != tcpip.LinkAddress(g.config.MAC) && to != header.EthernetBroadcastAddress {
		return
	}
	switch protocol {
	case header.ARPProtocolNumber:
		g.receiveARP(header.ARP(payload), vlan)
	case header.IPv4ProtocolNumber:
		g.route(header.IPv4(payload), vlan)
	}
}

func (g *Gateway) route(packet header.IPv4, vlan uint16) {
	if !packet.IsValid(len(packet)) {
		return
	}
	switch to := fromStack(packet.DestinationAddress()); {
	case isDHCP(packet):
		g.answerDHCP(packet, vlan)
	case to == g.config.Address.Addr():
		g.stack.input(packet)
	case g.config.Address.Contains(to):
		// Routing it back would be a way around a partition.
	case g.uplink != nil:
		g.uplink.Send(packet)
	default:
		g.stack.input(packet)
	}
}

// deliver sends a packet of the stack or the uplink to the machine that it is for.
func (g *Gateway) deliver(packet []byte) {
	if header.IPVersion(packet) != header.IPv4Version {
		return
	}
	to := fromStack(header.IPv4(packet).DestinationAddress())
	if who, ok := g.find(to); ok {
		g.send(who, header.IPv4ProtocolNumber, packet)
	}
}

func ethernet(from, to net.HardwareAddr, protocol tcpip.NetworkProtocolNumber, payload []byte) []byte {
	frame := make([]byte, header.EthernetMinimumSize, header.EthernetMinimumSize+len(payload))
	header.Ethernet(frame).Encode(&header.EthernetFields{SrcAddr: tcpip.LinkAddress(from), DstAddr: tcpip.LinkAddress(to), Type: protocol})
	return append(frame, payload...)
}
