package config

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// LoadBalancerAddon gives addresses to Services of type LoadBalancer.
type LoadBalancerAddon struct {
	// Enabled is true unless it is set. False takes the addresses back.
	Enabled *bool `json:"enabled,omitempty"`
	// Pool lists free addresses in the nodes' subnet, each as 192.0.2.50, 192.0.2.50-192.0.2.59 or 192.0.2.64/28.
	// Every Service gets one of its own, which one node answers for. Without a pool, Services share the nodes'
	// addresses.
	Pool []string `json:"pool,omitempty"`
}

// On reports whether the add-on runs.
func (l LoadBalancerAddon) On() bool { return Addon{l.Enabled}.On() }

// Ranges returns the pool, without any entry that validation refuses.
func (l LoadBalancerAddon) Ranges() (pool Pool) {
	for _, text := range l.Pool {
		if entry, err := parseAddressRange(text); err == nil {
			pool = append(pool, entry)
		}
	}
	return pool
}

// Pool is the addresses that Services may get.
type Pool []AddressRange

// Has reports whether a Service may get the address.
func (p Pool) Has(ip netip.Addr) bool {
	return slices.ContainsFunc(p, func(entry AddressRange) bool { return entry.has(ip) })
}

// Addresses yields those of one family, in the order of the file.
func (p Pool) Addresses(ipv6 bool) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, entry := range p {
			for ip := entry.First; ip.Is6() == ipv6 && entry.spans(ip); ip = ip.Next() {
				if entry.has(ip) && !yield(ip) {
					return
				}
			}
		}
	}
}

// AddressRange is an entry of a pool, with both its ends.
type AddressRange struct{ First, Last netip.Addr }

func (a AddressRange) spans(ip netip.Addr) bool { return !ip.Less(a.First) && !a.Last.Less(ip) }

func (a AddressRange) overlaps(b AddressRange) bool { return a.spans(b.First) || b.spans(a.First) }

// has leaves out what is most likely a subnet's own address or its broadcast address, unless that is named alone.
func (a AddressRange) has(ip netip.Addr) bool {
	switch {
	case !a.spans(ip) || ip.Zone() != "":
		return false
	case a.First == a.Last:
		return true
	case ip.Is4():
		return ip.As4()[3] != 0 && ip.As4()[3] != 255
	}
	return netip.PrefixFrom(ip, 64).Masked().Addr() != ip
}

func rangeOf(prefix netip.Prefix) AddressRange {
	last := prefix.Addr().AsSlice()
	for bit := max(prefix.Bits(), 0); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return AddressRange{prefix.Masked().Addr(), end}
}

// parseAddressRange's error completes a sentence about the text.
func parseAddressRange(text string) (a AddressRange, err error) {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
		if prefix != prefix.Masked() {
			return a, fmt.Errorf("is not the start of its range; did you mean %s, or only %s?", prefix.Masked(), prefix.Addr())
		}
		return rangeOf(prefix), rangeOf(prefix).problem()
	}
	first, last, two := strings.Cut(text, "-")
	if !two {
		last = first
	}
	a.First, _ = netip.ParseAddr(strings.TrimSpace(first))
	a.Last, _ = netip.ParseAddr(strings.TrimSpace(last))
	return a, a.problem()
}

func (a AddressRange) problem() error {
	usable := func(ip netip.Addr) bool { return ip.IsGlobalUnicast() && !ip.Is4In6() && ip.Zone() == "" }
	switch {
	case !a.First.IsValid() || !a.Last.IsValid():
		return errors.New("is no address or range; write each entry like 192.0.2.50, 192.0.2.50-192.0.2.59 or 192.0.2.64/28")
	case a.First.Is4() != a.Last.Is4():
		return errors.New("mixes IPv4 and IPv6; give each family an entry of its own")
	case a.Last.Less(a.First):
		return fmt.Errorf("ends before it starts; did you mean %s-%s?", a.Last, a.First)
	case !usable(a.First) || !usable(a.Last):
		return errors.New("has loopback, link-local, multicast or reserved addresses; give free ones in the nodes' subnet")
	}
	return nil
}

func (r *report) checkLoadBalancer(p path, l LoadBalancerAddon, n Network) {
	var earlier Pool
	for i, text := range l.Pool {
		at := p.to("pool").item(i)
		entry, err := parseAddressRange(text)
		if err == nil {
			err = r.poolClash(entry, earlier, n)
			earlier = append(earlier, entry)
		}
		if err != nil {
			r.value(at, "%s in %s %v", quote(text), p.to("pool"), err)
		}
	}
}

func (r *report) poolClash(entry AddressRange, earlier Pool, n Network) error {
	meets := func(prefix netip.Prefix) bool { return entry.overlaps(rangeOf(prefix)) }
	sameFamily := func(prefix netip.Prefix) bool { return prefix.Addr().Is4() == entry.First.Is4() }
	switch {
	case slices.ContainsFunc(earlier, entry.overlaps):
		return errors.New("overlaps an earlier entry; list each address once")
	case entry.has(n.VIP):
		return fmt.Errorf("includes network.vip %s; leave that address out", n.VIP)
	case r.isBroken(podPath) || r.isBroken(servicePath):
	case slices.ContainsFunc(n.PodCIDR, meets):
		return fmt.Errorf("overlaps network.podCIDR %s; give free addresses in the nodes' subnet", n.PodCIDR)
	case slices.ContainsFunc(n.ServiceCIDR, meets):
		return fmt.Errorf("overlaps network.serviceCIDR %s; give free addresses in the nodes' subnet", n.ServiceCIDR)
	case !slices.ContainsFunc(n.ServiceCIDR, sameFamily):
		return fmt.Errorf("is of an IP family that network.serviceCIDR (%s) lacks, so no Service could have it; remove it", n.ServiceCIDR)
	}
	return nil
}

// checkPoolIsFree finds entries that include a machine which the file names.
func (r *report) checkPoolIsFree(c *Cluster, names []string) {
	p := path{"addons", "loadBalancer", "pool"}
	for i, text := range c.Addons.LoadBalancer.Pool {
		entry, err := parseAddressRange(text)
		for _, name := range names {
			if err != nil || r.overflow {
				break
			}
			if ip, what := machineIn(entry, c.Nodes[name], c.Defaults); what != "" {
				r.value(p.item(i), "%s in %s includes %s, which is %s of node %s; give only addresses that nothing else has", quote(text), p, ip, what, plain(name))
				break
			}
		}
	}
}

func machineIn(entry AddressRange, n, defaults Node) (ip netip.Addr, what string) {
	if ip, _ = netip.ParseAddr(canonicalHost(n.Address)); entry.has(ip) {
		return ip, "the address"
	}
	links := Merge(Node{Links: defaults.Links}, Node{Links: n.Links}).Links
	for _, name := range links.Names() {
		for _, address := range links[name].Addresses {
			if entry.has(address.Addr()) {
				return address.Addr(), "an address"
			}
		}
		for _, route := range links[name].AllRoutes() {
			if entry.has(route.Via) {
				return route.Via, "a router"
			}
		}
	}
	return ip, ""
}
