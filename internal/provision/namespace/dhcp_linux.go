package namespace

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/usernet"
)

// leasing reports whether the machine sets up its own card. One behind NAT hears no DHCP server.
func (h *hub) leasing(m provision.Machine) bool { return h.dhcp && !m.NAT }

// serveDHCP has to run in the hub's namespace.
func (h *hub) serveDHCP(ctx context.Context) error {
	server, err := server4.NewServer(h.bridge.Attrs().Name, nil, h.answerDHCP)
	if err != nil {
		return fmt.Errorf("serve DHCP: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(); ctx.Err() == nil {
			slog.Error("the DHCP server stopped", "error", err)
		}
	}()
	return nil
}

func (h *hub) answerDHCP(conn net.PacketConn, _ net.Addr, request *dhcpv4.DHCPv4) {
	machines := h.machines.Load()
	if machines == nil {
		return
	}
	for _, m := range *machines {
		if m.MAC().String() != request.ClientHWAddr.String() {
			continue
		}
		if reply, to := usernet.AnswerDHCP(request, h.family.Gateways()[0], m.Addresses[0]); reply != nil {
			// A client that hears nothing asks again.
			_, _ = conn.WriteTo(reply.ToBytes(), net.UDPAddrFromAddrPort(to))
		}
	}
}
