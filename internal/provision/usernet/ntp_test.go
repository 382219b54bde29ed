package usernet

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/keelson-os/keelson/internal/ntp"
)

func TestNTP(t *testing.T) {
	g, port, _ := newGateway(t, nil)
	named := askDHCP(g, port, must(dhcpv4.NewDiscovery(macOf(1)))).NTPServers()
	if len(named) != 1 {
		t.Fatalf("DHCP names %v", named)
	}
	guest, server := bootGuest(t, port), fullAddress(netip.AddrPortFrom(netip.MustParseAddr(named[0].String()), ntp.Port))
	query := func(patience time.Duration) (ntp.Sample, error) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		conn := must(gonet.DialUDP(guest, nil, &server, ipv4.ProtocolNumber))
		defer func() { _ = conn.Close() }()
		return ntp.Query(ctx, conn, time.Now())
	}
	g.SetNTP(false)
	if got, err := query(200 * time.Millisecond); !errors.Is(err, ntp.ErrSilent) {
		t.Errorf("turned off, it gives %+v, %v", got, err)
	}
	g.SetNTP(true)
	if got, err := query(time.Minute); err != nil || time.Since(got.Time).Abs() > time.Minute {
		t.Errorf("turned on, it gives %+v, %v", got, err)
	}
}
