package config

import (
	"net/netip"
	"slices"
)

// prefixLengths bounds a range of each IP family.
type prefixLengths struct {
	v4, v6 [2]int
	why    string
}

var (
	// The controller manager cuts a pod range into at most 2^16 parts.
	podLengths = prefixLengths{v4: [2]int{8, 24}, v6: [2]int{48, 64}, why: "each node takes a /24 of IPv4 or a /64 of IPv6"}
	// The tenth address of a service range is the DNS Service's.
	serviceLengths = prefixLengths{v4: [2]int{8, 28}, v6: [2]int{64, 124}, why: "Kubernetes allocates Service addresses from it"}

	podPath     = path{"network", "podCIDR"}
	servicePath = path{"network", "serviceCIDR"}
)

func (r *report) checkNetwork(n Network) {
	oneOf(r, path{"network", "cni"}, n.CNI, CNIVXLAN, CNIHostGW, CNIWireGuard, CNINone)
	oneOf(r, path{"network", "tunnel"}, n.Tunnel, TunnelDisabled, TunnelAgent, TunnelCluster)
	podsSound := r.checkRanges(podPath, n.PodCIDR, podLengths)
	servicesSound := r.checkRanges(servicePath, n.ServiceCIDR, serviceLengths)

	// A clash with a default is the fault of the value that the file gives.
	blamed := servicePath
	if !r.written(servicePath) {
		blamed = podPath
	}
	sameFamily := func(a, b netip.Prefix) bool { return a.Addr().Is4() == b.Addr().Is4() }
	if podsSound && servicesSound && !slices.EqualFunc(n.PodCIDR, n.ServiceCIDR, sameFamily) {
		r.value(blamed, "network.podCIDR (%s) and network.serviceCIDR (%s) differ in their IP families; give both the same ones, in the same order", n.PodCIDR, n.ServiceCIDR)
	}
	if servicesSound {
		for _, services := range n.ServiceCIDR {
			if i := slices.IndexFunc(n.PodCIDR, services.Overlaps); i >= 0 && !r.isBroken(podPath) {
				r.value(blamed, "network.serviceCIDR %s overlaps network.podCIDR %s; choose ranges that are apart", services, n.PodCIDR[i])
			}
		}
	}
	r.checkVIP(n)
	for i, subnet := range n.NodeSubnets {
		p := path{"network", "nodeSubnets"}.item(i)
		r.checkRange(p, subnet)
		if owner, taken := r.rangeOver(n, subnet); owner != nil {
			r.value(p, "node subnet %s overlaps %s %s; choose ranges that are apart", subnet, owner, taken)
		}
	}
}

// checkVIP leaves clashes with the nodes' addresses to the checks of those.
func (r *report) checkVIP(n Network) {
	p := path{"network", "vip"}
	switch {
	case !n.VIP.IsValid():
	case !n.VIP.IsGlobalUnicast() || n.VIP.Is4In6() || n.VIP.Zone() != "":
		r.value(p, "%s cannot be %s; give a free unicast address in the control planes' subnet, such as 192.0.2.10", p, plain(n.VIP.String()))
	default:
		if owner, taken := r.rangeOver(n, netip.PrefixFrom(n.VIP, n.VIP.BitLen())); owner != nil {
			r.value(p, "%s %s lies inside %s %s; choose a free address in the control planes' subnet", p, n.VIP, owner, taken)
		}
	}
}

// checkNotVIP takes an address that some machine has for good.
func (r *report) checkNotVIP(p path, n Network, ip netip.Addr) {
	if ip == n.VIP {
		r.value(p, "%s is also network.vip, which moves between the control planes; give network.vip an address that nothing else has", ip)
	}
}

// checkRanges reports whether the ranges are one or two, of different families.
func (r *report) checkRanges(p path, ranges CIDRs, lengths prefixLengths) bool {
	if len(ranges) == 0 || len(ranges) > 2 || (len(ranges) == 2 && ranges[0].Addr().Is4() == ranges[1].Addr().Is4()) {
		r.value(p, "%s must be one range, or one IPv4 and one IPv6 range, but is %s", p, quote(ranges.String()))
		return false
	}
	for _, prefix := range ranges {
		bounds := lengths.v6
		if prefix.Addr().Is4() {
			bounds = lengths.v4
		}
		switch {
		case !r.checkRange(p, prefix):
		case prefix.Bits() < bounds[0] || prefix.Bits() > bounds[1]:
			r.value(p, "%s %s has the wrong size, as %s; use a prefix length from /%d to /%d", p, prefix, lengths.why, bounds[0], bounds[1])
		case !prefix.Addr().IsGlobalUnicast():
			r.value(p, "%s %s is a loopback, link-local, multicast or reserved range; choose a private one", p, prefix)
		}
	}
	return !r.isBroken(p)
}

func (r *report) checkRange(p path, prefix netip.Prefix) bool {
	switch {
	case !prefix.IsValid() || prefix.Addr().Is4In6():
		r.value(p, "%s must be a plain IPv4 or IPv6 range, but is %s", p, prefix)
	case prefix != prefix.Masked():
		r.value(p, "%s %s is not the start of its range; did you mean %s?", p, prefix, prefix.Masked())
	default:
		return true
	}
	return false
}

// rangeOver finds the pod or service range that overlaps prefix. The path is nil if none does.
func (r *report) rangeOver(n Network, prefix netip.Prefix) (path, netip.Prefix) {
	if i := slices.IndexFunc(n.PodCIDR, prefix.Overlaps); i >= 0 && !r.isBroken(podPath) {
		return podPath, n.PodCIDR[i]
	}
	if i := slices.IndexFunc(n.ServiceCIDR, prefix.Overlaps); i >= 0 && !r.isBroken(servicePath) {
		return servicePath, n.ServiceCIDR[i]
	}
	return nil, netip.Prefix{}
}
