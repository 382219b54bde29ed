package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

// Leases is the input of a controller that calls TimeServers.
var Leases graph.Described = leases

// TimeServers returns the NTP servers that DHCP has named, on any link.
func TimeServers(r graph.Reader) (servers []netip.Addr) {
	held, _ := leases.Get(r)
	for _, link := range slices.Sorted(maps.Keys(held)) {
		servers = appendNew(servers, held[link].TimeServers)
	}
	return servers
}

func parseTimeServers(ack *dhcpv4.DHCPv4) (servers []netip.Addr) {
	for _, ip := range ack.NTPServers() {
		if server := toAddr(ip); server.IsGlobalUnicast() || server.IsLinkLocalUnicast() {
			servers = append(servers, server)
		}
	}
	return servers
}
