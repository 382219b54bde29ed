package network

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
)

const (
	firstDHCPRetry = 250 * time.Millisecond
	lastDHCPRetry  = 30 * time.Second
)

var errRefused = errors.New("the DHCP server refused the address")

// exchange asks, at the uptime asked, for a new lease or, given an address, for more time on it.
type exchange func(ctx context.Context, held netip.Addr, asked time.Duration) (*lease, error)

// exchange4 is an exchange of DHCPv4, up to the server's answer.
type exchange4 func(ctx context.Context, held netip.Addr) (*dhcpv4.DHCPv4, error)

func leasing(ask exchange4) exchange {
	return func(ctx context.Context, held netip.Addr, asked time.Duration) (*lease, error) {
		ack, err := ask(ctx, held)
		if err != nil {
			return nil, err
		}
		return parseLease(ack, asked)
	}
}

// client keeps a lease for one link. It speaks the protocol and leaves the kernel to the controller.
type client struct {
	link     string
	exchange exchange
	now      func() time.Duration
	changed  func()
	// kick asks for an exchange now.
	kick  chan struct{}
	lease atomic.Pointer[lease]

	retry time.Duration
}

func (c *client) run(ctx context.Context) {
	for {
		pause := c.step(ctx)
		select {
		case <-ctx.Done():
			return
		case <-c.kick:
			c.retry = 0
		case <-time.After(pause):
		}
	}
}

// step makes one exchange, and returns the time until the next.
func (c *client) step(ctx context.Context) time.Duration {
	asked := c.now()
	held := c.lease.Load()
	if held != nil && asked >= held.Expiry {
		slog.Warn("DHCP lease ran out", "link", c.link, "address", held.Config.Address)
		held = nil
		c.hold(nil)
	}
	var addr netip.Addr
	if held != nil {
		addr = held.Config.Address.Addr()
	}
	fresh, err := c.exchange(ctx, addr, asked)
	if err == nil {
		c.retry = 0
		c.hold(fresh)
		return fresh.Renew - c.now()
	}
	if c.retry == 0 && ctx.Err() == nil {
		slog.Info("no answer of use from DHCP yet", "link", c.link, "error", err)
	}
	c.retry = min(max(2*c.retry, firstDHCPRetry), lastDHCPRetry)
	switch {
	case held == nil:
		return c.retry
	case errors.Is(err, errRefused):
		c.retry = 0
		c.hold(nil)
		return 0
	}
	return min(c.retry, held.Expiry-c.now())
}

func (c *client) hold(l *lease) {
	c.lease.Store(l)
	c.changed()
}

// broadcast exchanges over the link. Renewals are broadcast too, as in
// rebinding, so that they also reach a server that has taken over from another.
func broadcast(link string) exchange4 {
	options := dhcpv4.WithRequestedOptions(
		dhcpv4.OptionSubnetMask, dhcpv4.OptionClasslessStaticRoute, dhcpv4.OptionRouter, dhcpv4.OptionDomainNameServer,
		dhcpv4.OptionDomainName, dhcpv4.OptionDNSDomainSearchList, dhcpv4.OptionInterfaceMTU, dhcpv4.OptionNTPServers,
	)
	return func(ctx context.Context, held netip.Addr) (*dhcpv4.DHCPv4, error) {
		// The socket gets a copy of every packet on the link, so it is open only this long.
		conn, err := nclient4.New(link, nclient4.WithTimeout(time.Second), nclient4.WithRetry(3))
		if err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		if !held.IsValid() {
			granted, err := conn.Request(ctx, options)
			if err != nil {
				return nil, err
			}
			return granted.ACK, nil
		}
		request, err := dhcpv4.New(options, dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest),
			dhcpv4.WithHwAddr(conn.InterfaceAddr()), dhcpv4.WithClientIP(held.AsSlice()))
		if err != nil {
			return nil, err
		}
		answer, err := conn.SendAndRead(ctx, conn.RemoteAddr(), request, nclient4.IsMessageType(dhcpv4.MessageTypeAck, dhcpv4.MessageTypeNak))
		if err == nil && answer.MessageType() == dhcpv4.MessageTypeNak {
			return nil, errRefused
		}
		return answer, err
	}
}
