package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

const (
	// Below 1280 the kernel takes IPv6 off a link.
	minMTU, maxMTU = 1280, 65535
	maxVLAN        = 4094
	maxLinks       = 256
)

var (
	// A bond, VLAN or bridge has its name in the kernel too, which allows 15 bytes.
	linkName = lazyRegexp(`^[A-Za-z][-A-Za-z0-9_.]{0,14}$`)
	// takenName matches what the kernel and the common pod networks call their own links.
	takenName  = lazyRegexp(`^((lo|all|default|eth\d+)$|cni|flannel|cilium_|kube-|nodelocaldns|tunl|vxlan\.calico|veth)`)
	pciPath    = lazyRegexp(`^([0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]$`)
	driverName = lazyRegexp(`^[-A-Za-z0-9_.]{1,64}$`)
)

// linkCheck checks one node's links, with the defaults merged in, as a link may be only whole then.
type linkCheck struct {
	*report
	node    string
	network Network
	links   Links
}

// checkAllLinks takes the cluster before the defaults are merged, and its nodes in the order of the file.
func (r *report) checkAllLinks(c *Cluster, names []string) {
	holders := map[string]string{}
	for _, node := range names {
		if r.overflow {
			return
		}
		links := Merge(Node{Links: c.Defaults.Links}, Node{Links: c.Nodes[node].Links}).Links
		if check, sound := r.checkLinks(node, c.Network, links); sound {
			check.claimAddresses(holders)
		}
	}
}

// checkLinks reports false if the links could not all be read.
func (r *report) checkLinks(node string, network Network, links Links) (linkCheck, bool) {
	c := linkCheck{r, node, network, links}
	if len(links) == 0 || r.brokenUnder(path{"defaults", "links"}) || r.brokenUnder(path{"nodes", node, "links"}) {
		return c, false
	}
	if len(links) > maxLinks {
		r.key(c.where(), "%s has %d entries; keep to %d", c.where(), len(links), maxLinks)
		return c, false
	}
	for _, name := range links.Names() {
		c.checkKind(name)
		c.checkMTU(name)
		c.checkAddressing(name)
	}
	c.checkRouteClashes()
	return c, true
}

func (r *report) brokenUnder(p path) bool {
	for id := range r.broken {
		if strings.HasPrefix(id, p.id()) {
			return true
		}
	}
	return false
}

// where returns the path of a value under links: the node's own, unless it comes from the defaults.
func (c linkCheck) where(keys ...string) path {
	own, inherited := path{"nodes", c.node, "links"}, path{"defaults", "links"}
	for n := len(keys); n > 0; n-- {
		if _, ok := c.places[own.to(keys[:n]...).id()]; ok {
			break
		}
		if _, ok := c.places[inherited.to(keys[:n]...).id()]; ok {
			return inherited.to(keys...)
		}
	}
	return own.to(keys...)
}

func (c linkCheck) checkKind(name string) {
	l, p := c.links[name], c.where(name)
	if !linkName().MatchString(name) {
		c.key(p, `%s is not a valid name for a link; use up to 15 letters, digits, "-", "_" and ".", starting with a letter`, quote(name))
	} else if l.Match == (LinkMatch{}) && len(l.kinds()) > 0 && takenName().MatchString(name) {
		c.key(p, "%s is like the name of a card or of the pod network's links; choose another, such as lan", quote(name))
	}
	switch l.Kind() {
	case LinkCard:
		c.checkMatch(name)
	case LinkBond:
		c.checkMembers(name, "bond", LinkCard)
		c.checkBond(name)
	case LinkVLAN:
		c.checkVLAN(name)
	case LinkBridge:
		c.checkMembers(name, "bridge", LinkCard, LinkBond, LinkVLAN)
	default:
		c.key(p, "%s must have exactly one of match, bond, vlan and bridge; for a card, write match: {mac: ADDRESS}, from: osctl get links", p)
	}
}

func (c linkCheck) checkMatch(name string) {
	m := c.links[name].Match
	if mac, err := net.ParseMAC(m.MAC); m.MAC != "" && (err != nil || len(mac) != 6 || mac[0]&1 != 0) {
		c.value(c.where(name, "match", "mac"), `%s is not a card's MAC address; write one such as "02:00:00:00:00:11"`, quote(m.MAC))
	}
	if m.PCI != "" && !pciPath().MatchString(m.PCI) {
		c.value(c.where(name, "match", "pci"), `%s is not a PCI path; write one such as "0000:03:00.1"`, quote(m.PCI))
	}
	if m.Driver != "" && !driverName().MatchString(m.Driver) {
		c.value(c.where(name, "match", "driver"), "%s is not the name of a driver; write one such as igb", quote(m.Driver))
	}
	for _, other := range c.links.Names() {
		if other < name && c.links[other].Match == m {
			c.value(c.where(name, "match"), "links %s and %s match the same card; keep one, or tell the cards apart by mac or pci", plain(other), plain(name))
		}
	}
}

// checkLower reports whether lower is a link of one of the kinds.
func (c linkCheck) checkLower(p path, lower string, kinds ...LinkKind) bool {
	l, exists := c.links[lower]
	switch {
	case !exists:
		c.value(p, "%s names %s, which is not under links; %s", p, quote(lower), advise(lower, c.links.Names()))
	case l.Kind() == "":
	case !slices.Contains(kinds, l.Kind()):
		c.value(p, "%s cannot be %s, which has %q; name a link with one of %v", p, plain(lower), l.Kind(), kinds)
	default:
		return true
	}
	return false
}

func (c linkCheck) checkMembers(name, field string, kinds ...LinkKind) {
	members, list := c.links[name].Members(), c.where(name, field, "members")
	if len(members) == 0 {
		c.value(list, "%s is empty; list the links that it is made of", list)
	}
	for i, member := range members[:min(len(members), maxLinks)] {
		switch p := list.item(i); {
		case !c.checkLower(p, member, kinds...):
		case slices.Contains(members[:i], member):
			c.value(p, "%s is repeated in %s; keep one of them", plain(member), list)
		case c.links.Master(member) != name:
			c.value(p, "%s is a member of both %s and %s; take it out of one", plain(member), plain(c.links.Master(member)), plain(name))
		case c.links[member].VLAN.Link == name:
			c.value(p, "%s is a VLAN on %s, and so cannot be its member; put the VLAN on a card or a bond", plain(member), plain(name))
		case c.links[c.links[member].VLAN.Link].Kind() == LinkBridge:
			c.value(p, "%s is a VLAN on a bridge, and so cannot be a member of one; put the VLAN on a card or a bond", plain(member))
		}
	}
}

func (c linkCheck) checkBond(name string) {
	b := c.links[name].Bond
	oneOf(c.report, c.where(name, "bond", "mode"), b.Mode, BondActiveBackup, BondLACP)
	for _, option := range []struct {
		field, value string
		mode         BondMode
		choices      []string
	}{
		{"primary", b.Primary, BondActiveBackup, b.Members},
		{"lacpRate", b.LACPRate, BondLACP, []string{"slow", "fast"}},
		{"hashPolicy", b.HashPolicy, BondLACP, []string{"layer2", "layer2+3", "layer3+4"}},
	} {
		switch p := c.where(name, "bond", option.field); {
		case option.value == "":
		case b.Mode != option.mode:
			c.key(p, "%s is only for mode %s; remove it", p, option.mode)
		default:
			oneOf(c.report, p, option.value, option.choices...)
		}
	}
}

func (c linkCheck) checkVLAN(name string) {
	v, p := c.links[name].VLAN, c.where(name, "vlan", "link")
	if id := c.where(name, "vlan", "id"); v.ID < 1 || v.ID > maxVLAN {
		c.value(id, "%s must be from 1 to %d", id, maxVLAN)
	}
	if !c.checkLower(p, v.Link, LinkCard, LinkBond, LinkBridge) {
		return
	}
	if master := c.links.Master(v.Link); c.links[master].Kind() == LinkBond {
		c.value(p, "%s is a member of a bond, and carries nothing of its own; put the VLAN on %s", plain(v.Link), plain(master))
	}
	for _, other := range c.links.Names() {
		if other < name && c.links[other].VLAN == v {
			c.value(c.where(name, "vlan"), "links %s and %s are the same VLAN; keep one", plain(other), plain(name))
		}
	}
}

func (c linkCheck) checkMTU(name string) {
	l, p, master := c.links[name], c.where(name, "mtu"), c.links.Master(name)
	switch {
	case l.MTU == 0:
	case l.MTU < minMTU || l.MTU > maxMTU:
		c.value(p, "%s must be from %d to %d", p, minMTU, maxMTU)
	case c.links[master].Kind() == LinkBond:
		c.key(p, "%s is a member of a bond, and has the bond's MTU; set mtu on %s", plain(name), plain(master))
	case l.Kind() != LinkBond:
		for _, lower := range l.Lower() {
			if mtu := cmp.Or(c.links.MTU(lower), DefaultMTU); mtu < l.MTU {
				c.value(p, "%s is above the %d of %s, which carries it; set mtu there too", p, mtu, plain(lower))
			}
		}
	}
}
