package network

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
)

func TestTimeServersFromDHCP(t *testing.T) {
	l, err := parseLease(ackWith(dhcpv4.OptNTPServers(net.IPv4zero, net.IP{192, 0, 2, 1}, net.IPv4bcast, net.IP{127, 0, 0, 1})), 0)
	if err != nil {
		t.Fatal(err)
	}
	source, write := graphtest.Source(Leases)
	g, _ := graphtest.Run(t, source)
	write(func(tx *graph.Tx) { leases.Set(tx, map[string]leaseConfig{"eth0": l.Config, "eth1": l.Config}) })
	if got := TimeServers(g); !slices.Equal(got, []netip.Addr{ip("192.0.2.1")}) {
		t.Errorf("got %v", got)
	}
}
