package network

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// candidate is an address that the kernel has on a link.
type candidate struct {
	addr netip.Addr
	link int
	// metric is that of the link's default route, and the largest int if it has none.
	metric int
	// minor marks what looks like a floating or passing address.
	minor bool
}

// choose picks the node's addresses, whatever the order of found. In each family
// nodeSubnets decides; then the configured address, and its link; then the
// default route. A zero network stands for a blank node.
func choose(found []candidate, network config.Network, configured string) (resources.AddressSet, error) {
	found = slices.DeleteFunc(slices.Clone(found), func(c candidate) bool {
		return !c.addr.IsGlobalUnicast() || indexOf(network.PodCIDR, c.addr) >= 0 || indexOf(network.ServiceCIDR, c.addr) >= 0
	})
	if len(found) == 0 {
		return resources.AddressSet{}, wait.For("%s", resources.Addresses.Awaited)
	}
	slices.SortFunc(found, preference(found, configured))
	var set resources.AddressSet
	for _, c := range found {
		set.All = append(set.All, c.addr)
	}
	if len(network.PodCIDR) == 0 {
		set.Node = []netip.Addr{set.All[max(0, slices.IndexFunc(set.All, netip.Addr.Is4))]}
	}
	for _, pods := range network.PodCIDR {
		addr, err := inFamily(set.All, pods.Addr().Is4(), network.NodeSubnets)
		if err != nil {
			return resources.AddressSet{}, err
		}
		set.Node = append(set.Node, addr)
	}
	slices.SortFunc(set.All, netip.Addr.Compare)
	set.All = slices.Compact(set.All)
	return set, nil
}

func preference(found []candidate, configured string) func(a, b candidate) int {
	named, _ := netip.ParseAddr(configured) // A host name, like no address, matches nothing.
	namedLinks := map[int]bool{}
	for _, c := range found {
		if c.addr == named {
			namedLinks[c.link] = true
		}
	}
	return func(a, b candidate) int {
		return cmp.Or(
			trueFirst(a.addr == named, b.addr == named),
			trueFirst(namedLinks[a.link], namedLinks[b.link]),
			cmp.Compare(a.metric, b.metric),
			trueFirst(!a.minor, !b.minor),
			cmp.Compare(a.link, b.link),
			a.addr.Compare(b.addr),
		)
	}
}

// inFamily returns the first of ranked in the earliest subnet that has one.
// Subnets of the other family have no say.
func inFamily(ranked []netip.Addr, v4 bool, subnets []netip.Prefix) (netip.Addr, error) {
	subnets = slices.DeleteFunc(slices.Clone(subnets), func(p netip.Prefix) bool { return p.Addr().Is4() != v4 })
	for _, subnet := range subnets {
		if i := slices.IndexFunc(ranked, subnet.Contains); i >= 0 {
			return ranked[i], nil
		}
	}
	if len(subnets) > 0 {
		return netip.Addr{}, wait.For("an address in network.nodeSubnets (%s); the node has %v", config.CIDRs(subnets), ranked)
	}
	if i := slices.IndexFunc(ranked, func(a netip.Addr) bool { return a.Is4() == v4 }); i >= 0 {
		return ranked[i], nil
	}
	family := "IPv6"
	if v4 {
		family = "IPv4"
	}
	return netip.Addr{}, wait.For("an %s address, as network.podCIDR has that family; the node has %v", family, ranked)
}

func indexOf(prefixes []netip.Prefix, addr netip.Addr) int {
	return slices.IndexFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
