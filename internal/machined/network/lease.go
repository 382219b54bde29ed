package network

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

const (
	leaseVersion = 1
	// minLease keeps a faulty server from making the client spin.
	minLease = 10 * time.Second
	// minMTU is the least that IPv6 works with. Some servers hand out 576 for no reason.
	minMTU = 1280
)

// leases maps each link to what DHCP gave it. It exists once the leases of an
// earlier machined are read, and changes before the kernel is told.
var leases = graph.Kind[map[string]leaseConfig]{Name: "leases", Awaited: "the network links"}

var domainName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\.?$`)

// leaseConfig is the part of a lease that a renewal seldom changes.
type leaseConfig struct {
	Address     netip.Prefix `json:"address"`
	Routes      []route      `json:"routes,omitempty"`
	Nameservers []netip.Addr `json:"nameservers,omitempty"`
	Search      []string     `json:"search,omitempty"`
	MTU         int          `json:"mtu,omitempty"`
	TimeServers []netip.Addr `json:"timeServers,omitempty"`
}

type route struct {
	To netip.Prefix `json:"to"`
	// Via is zero for a destination on the link itself.
	Via netip.Addr `json:"via,omitzero"`
}

// lease is stored in /run. Its times are uptimes, which setting the clock does not move.
type lease struct {
	Version int           `json:"version"`
	Config  leaseConfig   `json:"config"`
	Renew   time.Duration `json:"renew"`
	Expiry  time.Duration `json:"expiry"`
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// parseLease reads the answer to a request that was sent at the uptime asked.
func parseLease(ack *dhcpv4.DHCPv4, asked time.Duration) (*lease, error) {
	addr := toAddr(ack.YourIPAddr)
	if !addr.Is4() || !addr.IsGlobalUnicast() {
		return nil, fmt.Errorf("the DHCP server gave the unusable address %s", ack.YourIPAddr)
	}
	ones, _ := ack.SubnetMask().Size()
	if ones == 0 {
		ones, _ = ack.YourIPAddr.DefaultMask().Size()
	}
	c := leaseConfig{Address: netip.PrefixFrom(addr, ones), Routes: parseRoutes(ack), Search: parseSearch(ack), TimeServers: parseTimeServers(ack)}
	for _, ip := range ack.DNS() {
		if server := toAddr(ip); server.IsValid() && !server.IsUnspecified() {
			c.Nameservers = append(c.Nameservers, server)
		}
	}
	if mtu := ack.Options.Get(dhcpv4.OptionInterfaceMTU); len(mtu) == 2 && binary.BigEndian.Uint16(mtu) >= minMTU {
		c.MTU = int(binary.BigEndian.Uint16(mtu))
	}
	length := max(ack.IPAddressLeaseTime(time.Hour), minLease)
	renew := ack.IPAddressRenewalTime(0)
	if renew <= 0 || renew >= length {
		renew = length / 2
	}
	return &lease{Version: leaseVersion, Config: c, Renew: asked + renew, Expiry: asked + length}, nil
}

// parseRoutes follows RFC 3442: classless routes, if any, replace the router option.
func parseRoutes(ack *dhcpv4.DHCPv4) []route {
	var routes []route
	for _, r := range ack.ClasslessStaticRoute() {
		ones, _ := r.Dest.Mask.Size()
		next := route{To: netip.PrefixFrom(toAddr(r.Dest.IP), ones).Masked()}
		if !r.Router.IsUnspecified() {
			next.Via = toAddr(r.Router)
		}
		if next.To.IsValid() {
			routes = append(routes, next)
		}
	}
	if routers := ack.Router(); len(routes) == 0 && len(routers) > 0 && !routers[0].IsUnspecified() {
		return []route{{To: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: toAddr(routers[0])}}
	}
	return routes
}

// parseSearch lets nothing but names through, as they go into resolv.conf.
func parseSearch(ack *dhcpv4.DHCPv4) []string {
	names := strings.Fields(ack.DomainName())
	if labels := ack.DomainSearch(); labels != nil {
		names = labels.Labels
	}
	var search []string
	for _, name := range names {
		if domainName.MatchString(name) {
			search = append(search, name)
		}
	}
	return search
}

// readLease returns nil unless there is a lease that this release can read.
func readLease(path string) *lease {
	var l lease
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &l) != nil || l.Version != leaseVersion {
		return nil
	}
	return &l
}

// storeLease removes the file for a nil lease.
func storeLease(path string, l *lease) error {
	if l == nil {
		return os.RemoveAll(path)
	}
	data, err := json.Marshal(l)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}
