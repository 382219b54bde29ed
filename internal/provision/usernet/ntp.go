package usernet

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/keelson-os/keelson/internal/ntp"
)

// SetNTP turns the gateway's NTP server, which starts out on, on or off. DHCP
// names it either way, so that no machine turns to a server outside.
func (g *Gateway) SetNTP(on bool) { g.noNTP.Store(!on) }

// serveNTP hands out the host's time.
func (g *Gateway) serveNTP(ctx context.Context) error {
	addr := fullAddress(netip.AddrPortFrom(g.config.Address.Addr(), ntp.Port))
	conn, err := gonet.DialUDP(g.stack.Stack, &addr, nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		if err := ntp.Serve(conn, func() (time.Time, bool) { return time.Now(), !g.noNTP.Load() }); ctx.Err() == nil {
			slog.Error("the NTP server stopped", "error", err)
		}
	}()
	return nil
}
