package config

import (
	"math"
	"net/netip"
	"slices"
	"strings"
)

func (c linkCheck) checkAddressing(name string) {
	l := c.links[name]
	if master := c.links.Master(name); master != "" {
		if len(l.Addresses)+len(l.AllRoutes())+len(l.Nameservers)+len(l.Search) > 0 || c.links.Automatic(name) != (Automatic{}) {
			c.key(c.where(name), "%s is a member of %s, and so has no addresses, routes or DHCP of its own; move them to %[2]s", plain(name), plain(master))
		}
		return
	}
	for i, address := range l.Addresses {
		c.checkAddress(c.where(name, "addresses").item(i), address.Prefix)
	}
	if l.Gateway.IsValid() {
		c.checkRouter(c.where(name, "gateway"), name, l.Gateway)
	}
	for i, route := range l.Routes {
		c.checkRoute(c.where(name, "routes").item(i), name, route)
	}
	c.checkNameservers(c.where(name, "nameservers"), l.Nameservers)
	for i, domain := range l.Search {
		if p := c.where(name, "search").item(i); !isDNSName(strings.ToLower(strings.TrimSuffix(domain, "."))) {
			c.value(p, "%s cannot be %s; write a domain such as example.com", p, quote(domain))
		}
	}
}

func (c linkCheck) checkAddress(p path, address netip.Prefix) {
	ip := address.Addr()
	// RFC 3021: a /31 has neither a network nor a broadcast address.
	hasEnds := ip.Is4() && address.Bits() < 31
	switch {
	case !address.IsValid() || ip.Is4In6() || !ip.IsGlobalUnicast() || address.Bits() == 0:
		c.value(p, "%s cannot be %s; give a unicast address and its subnet's length, such as 192.0.2.11/24", p, address)
	case hasEnds && (address == address.Masked() || !address.Contains(ip.Next())):
		c.value(p, "%s is the first or last address of its subnet, which no host may have; give the node's own", address)
	default:
		if owner, taken := c.rangeOver(c.network, address); owner != nil {
			c.value(p, "the subnet of %s overlaps %s %s; choose ranges that are apart", address, owner, taken)
		}
		c.checkNotVIP(p, c.network, ip)
	}
}

// claimAddresses reports the addresses that another link already has. holders spans all nodes.
func (c linkCheck) claimAddresses(holders map[string]string) {
	for _, name := range c.links.Names() {
		for i, address := range c.links[name].Addresses {
			ip, link := address.Addr().String(), path{"nodes", c.node, "links", name}.String()
			if holder, taken := holders[ip]; taken {
				c.value(c.where(name, "addresses").item(i), "%s and %s both have %s; give each its own", holder, link, ip)
			} else {
				holders[ip] = link
			}
		}
	}
}

func (c linkCheck) checkRoute(p path, name string, route Route) {
	if route.Metric < 0 || route.Metric > math.MaxInt32 {
		c.value(p.to("metric"), "%s must be from 1 to %d", p.to("metric"), math.MaxInt32)
	}
	switch {
	case !route.To.IsValid():
		c.value(p, `%s has no destination; add one such as "to: 198.51.100.0/24"`, p)
	case !c.checkRange(p.to("to"), route.To), !route.Via.IsValid():
	case route.Via.Is4() != route.To.Addr().Is4():
		c.value(p.to("via"), "%s and %s are of different IP families; give a router of the destination's", route.To, route.Via)
	default:
		c.checkRouter(p.to("via"), name, route.Via)
	}
}

// checkRouter allows one outside the subnet where the link has a lone address, as some hosters give.
func (c linkCheck) checkRouter(p path, name string, router netip.Addr) {
	l, auto := c.links[name], c.links.Automatic(name)
	dynamic := auto.DHCP4
	if router.Is6() {
		dynamic = auto.DHCP6 || auto.SLAAC
	}
	lone := slices.ContainsFunc(l.Addresses, func(a LinkAddress) bool { return a.IsSingleIP() && a.Addr().Is4() == router.Is4() })
	switch {
	case router.Is4In6() || router.IsLoopback() || hostProblem(router.String()) != "":
		c.value(p, "%s cannot be %s; give the unicast address of a router, without a zone", p, plain(router.String()))
	case slices.ContainsFunc(l.Addresses, func(a LinkAddress) bool { return a.Addr() == router }):
		c.value(p, "%s is the link's own address; give that of the router", p)
	case !dynamic && !lone && !l.OnLink(router):
		c.value(p, "router %s is in no subnet of link %s; correct it, or the link's addresses", router, plain(name))
	default:
		c.checkNotVIP(p, c.network, router)
	}
}

// checkRouteClashes finds routes of which the kernel would keep only one. Each
// link has a default metric of its own.
func (c linkCheck) checkRouteClashes() {
	type slot struct {
		to     netip.Prefix
		metric int
		link   string
	}
	taken := map[slot]bool{}
	for _, name := range c.links.Names() {
		for _, route := range c.links[name].AllRoutes() {
			s := slot{to: route.To, metric: route.Metric}
			if route.Metric == 0 {
				s.link = name
			}
			if taken[s] && route.To.IsValid() {
				c.key(c.where(name, "routes"), "there are two routes to %s with the same metric; remove one, or give it another metric", route.To)
			}
			taken[s] = true
		}
	}
}
