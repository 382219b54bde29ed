package provision

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// Family says which IP versions a cluster has.
type Family string

// The families. A dual-stack cluster has IPv4 first.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
	Dual Family = "dual"
)

// Hosts in a subnet. Machines start at 11, so that the first is easy to guess.
const (
	gatewayHost = 1
	natHost     = 2
	firstHost   = 11
	lastHost    = 254
)

// MaxMachines is how many machines fit on a cluster's network.
const MaxMachines = lastHost - firstHost + 1

// Every cluster has the same addresses, since no two share a network.
var (
	range4 = netip.MustParsePrefix("10.5.0.0/16")
	range6 = netip.MustParsePrefix("fd00:5::/48")
)

// Ranges returns what holds the cluster's network and those behind NAT.
func (f Family) Ranges() []netip.Prefix {
	switch f {
	case IPv6:
		return []netip.Prefix{range6}
	case Dual:
		return []netip.Prefix{range4, range6}
	default:
		return []netip.Prefix{range4}
	}
}

// Gateways returns the gateway's address in each family, with the subnet's length.
func (f Family) Gateways() []netip.Prefix { return f.hosts(0, gatewayHost) }

// NATGateways returns the inner addresses of the router in front of m.
func (f Family) NATGateways(m Machine) []netip.Prefix { return f.hosts(m.ID, gatewayHost) }

// NATAddresses returns the addresses that m has behind its router.
func (f Family) NATAddresses(m Machine) []netip.Prefix { return f.hosts(m.ID, natHost) }

// hosts returns a host's address in each family. Subnet 0 is the cluster's
// network, and subnet N lies behind the router of machine N.
func (f Family) hosts(subnet, host int) []netip.Prefix {
	var hosts []netip.Prefix
	for _, r := range f.Ranges() {
		b := r.Addr().AsSlice()
		if r.Addr().Is4() {
			b[2], b[3] = byte(subnet), byte(host)
		} else {
			b[7], b[15] = byte(subnet), byte(host)
		}
		addr, _ := netip.AddrFromSlice(b)
		hosts = append(hosts, inSubnet(addr))
	}
	return hosts
}

func inSubnet(addr netip.Addr) netip.Prefix {
	if addr.Is4() {
		return netip.PrefixFrom(addr, 24)
	}
	return netip.PrefixFrom(addr, 64)
}

// Prefixes returns the machine's addresses with the subnet's length.
func (m Machine) Prefixes() []netip.Prefix {
	prefixes := make([]netip.Prefix, len(m.Addresses))
	for i, addr := range m.Addresses {
		prefixes[i] = inSubnet(addr)
	}
	return prefixes
}

// MAC returns the machine's hardware address. The gateway's is that of ID 0.
func (m Machine) MAC() net.HardwareAddr { return net.HardwareAddr{0x02, 0x6b, 0, 0, 0, byte(m.ID)} }

// Add gives a new machine an ID and free addresses, and returns it as added.
func (s *State) Add(m Machine) (Machine, error) {
	if _, err := s.Machine(m.Name); err == nil {
		return m, fmt.Errorf("a machine is already named %s; choose another name, or blank it: osctl cluster wipe %[1]s", m.Name)
	}
	if m.NAT && s.Provider != Namespace {
		return m, errors.New("only the namespace provider has NAT; create the cluster with --provider namespace")
	}
	if m.MemoryMiB != 0 && s.Provider != QEMU {
		return m, errors.New("machines in namespaces share the host's memory; leave out --memory, or create the cluster with --provider qemu")
	}
	m.ID = len(s.Machines) + 1
	for host := firstHost; host <= lastHost && m.ID <= MaxMachines; host++ {
		m.Addresses = nil
		for _, p := range s.Family.hosts(0, host) {
			if s.owner(p.Addr()) == "" {
				m.Addresses = append(m.Addresses, p.Addr())
			}
		}
		if len(m.Addresses) == len(s.Family.Ranges()) {
			s.Machines = append(s.Machines, m)
			return m, nil
		}
	}
	return m, fmt.Errorf("the cluster's network has no room for %s; it holds %d machines", m.Name, MaxMachines)
}

// Readdress moves a machine to addr, if that is valid, and replaces its extra
// addresses, if any are given. On error nothing has changed.
func (s *State) Readdress(name string, addr netip.Addr, extra []netip.Prefix) error {
	m, err := s.Machine(name)
	if err != nil {
		return err
	}
	if len(extra) > 0 && (s.Provider != Namespace || m.NAT) {
		return errors.New("extra addresses need the namespace provider, and a machine that is not behind NAT")
	}
	for _, p := range extra {
		if err := s.checkFree(name, p.Addr()); err != nil {
			return err
		}
	}
	if addr.IsValid() {
		if err := s.move(m, addr); err != nil {
			return err
		}
	}
	if len(extra) > 0 {
		m.ExtraAddresses = extra
	}
	return nil
}

func (s *State) move(m *Machine, addr netip.Addr) error {
	gateways := s.Family.Gateways()
	i := slices.IndexFunc(gateways, func(p netip.Prefix) bool { return p.Contains(addr) })
	if i < 0 || addr == gateways[i].Masked().Addr() || addr.Is4() && !gateways[i].Contains(addr.Next()) {
		return fmt.Errorf("%s is not a host on the cluster's network; choose one in %s", addr, gateways[max(i, 0)].Masked())
	}
	if err := s.checkFree(m.Name, addr); err != nil {
		return err
	}
	m.Addresses = slices.Clone(m.Addresses)
	m.Addresses[i] = addr
	return nil
}

func (s *State) checkFree(name string, addr netip.Addr) error {
	if !addr.IsGlobalUnicast() {
		return fmt.Errorf("%s is not a unicast address that a machine can have", addr)
	}
	if owner := s.owner(addr); owner != "" && owner != name {
		return fmt.Errorf("%s belongs to %s; choose another address", addr, owner)
	}
	return nil
}

func (s *State) owner(addr netip.Addr) string {
	has := func(p netip.Prefix) bool { return p.Addr() == addr }
	if slices.ContainsFunc(s.Family.Gateways(), has) {
		return "the gateway"
	}
	for _, m := range s.Machines {
		if slices.Contains(m.Addresses, addr) || slices.ContainsFunc(m.ExtraAddresses, has) {
			return m.Name
		}
	}
	return ""
}
