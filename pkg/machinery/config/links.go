package config

import (
	"maps"
	"net/netip"
	"slices"
)

// Links are a node's network links, by names of the user's choice. A card that
// none of them matches uses DHCPv4 and SLAAC.
type Links map[string]Link

// Link has exactly one of Match, Bond, VLAN and Bridge.
type Link struct {
	// Match chooses the network cards that fit all its fields.
	Match LinkMatch `json:"match,omitzero"`
	// Bond joins cards into one link.
	Bond Bond `json:"bond,omitzero"`
	// VLAN is an 802.1Q link on top of another.
	VLAN VLAN `json:"vlan,omitzero"`
	// Bridge switches between links. It runs no spanning tree.
	Bridge Bridge `json:"bridge,omitzero"`

	// MTU is from 1280 to 65535. The default is the lease's, or the least of the links below.
	MTU int `json:"mtu,omitempty"`
	// Addresses are IPv4 and IPv6 addresses, each with its subnet's length.
	Addresses []LinkAddress `json:"addresses,omitempty"`
	// Gateway is short for a default route in its IP family.
	Gateway netip.Addr `json:"gateway,omitzero"`
	// Routes lead out of this link.
	Routes []Route `json:"routes,omitempty"`
	// Nameservers are up to three DNS servers, which replace those from DHCP.
	Nameservers []netip.Addr `json:"nameservers,omitempty"`
	// Search lists domains, which come before those from DHCP.
	Search []string `json:"search,omitempty"`

	// DHCP4 leases an IPv4 address. It is on for a link with no addresses, unless that only carries other links.
	DHCP4 *bool `json:"dhcp4,omitempty"`
	// DHCP6 leases an IPv6 address. The default is false.
	DHCP6 *bool `json:"dhcp6,omitempty"`
	// SLAAC takes addresses from router advertisements. It is on for a link with no IPv6 address, unless that only
	// carries other links.
	SLAAC *bool `json:"slaac,omitempty"`
}

// LinkMatch chooses the cards that have all that it names.
type LinkMatch struct {
	// MAC is the card's own address, whichever one a bond gives it.
	MAC string `json:"mac,omitempty"`
	// Driver is the kernel's driver for the card, such as igb.
	Driver string `json:"driver,omitempty"`
	// PCI is the card's path, such as 0000:03:00.1.
	PCI string `json:"pci,omitempty"`
}

// Bond makes one link of several cards.
type Bond struct {
	// Mode says how the members share the work.
	Mode BondMode `json:"mode,omitempty"`
	// Members are the names of links that are cards.
	Members []string `json:"members,omitempty"`
	// Primary is the member that an active-backup bond uses whenever it can.
	Primary string `json:"primary,omitempty"`
	// LACPRate is "slow", the default, or "fast".
	LACPRate string `json:"lacpRate,omitempty"`
	// HashPolicy spreads an LACP bond's flows: layer2, layer2+3 or layer3+4. The default is layer2+3.
	HashPolicy string `json:"hashPolicy,omitempty"`
}

// BondMode is how a bond uses its members.
type BondMode string

// The modes of bonds.
const (
	BondActiveBackup BondMode = "active-backup"
	BondLACP         BondMode = "lacp"
)

// VLAN is an 802.1Q network on another link.
type VLAN struct {
	// ID is from 1 to 4094.
	ID int `json:"id,omitempty"`
	// Link names the card, bond or bridge that carries it.
	Link string `json:"link,omitempty"`
}

// Bridge is a switch between other links.
type Bridge struct {
	// Members are the names of links that are cards, bonds or VLANs.
	Members []string `json:"members,omitempty"`
}

// LinkAddress is an address with the length of its subnet.
type LinkAddress struct{ netip.Prefix }

// Route leads out of a link.
type Route struct {
	// To is the destination.
	To netip.Prefix `json:"to,omitzero"`
	// Via is the router. It is left out for a destination on the link itself.
	Via netip.Addr `json:"via,omitzero"`
	// Metric decides between routes to one destination. The lowest wins.
	Metric int `json:"metric,omitempty"`
}

// LinkKind names the field that says what a link is.
type LinkKind string

// The kinds of links.
const (
	LinkCard   LinkKind = "match"
	LinkBond   LinkKind = "bond"
	LinkVLAN   LinkKind = "vlan"
	LinkBridge LinkKind = "bridge"
)

func (l Link) kinds() (kinds []LinkKind) {
	if l.Match != (LinkMatch{}) {
		kinds = append(kinds, LinkCard)
	}
	if b := l.Bond; b.Members != nil || string(b.Mode)+b.Primary+b.LACPRate+b.HashPolicy != "" {
		kinds = append(kinds, LinkBond)
	}
	if l.VLAN != (VLAN{}) {
		kinds = append(kinds, LinkVLAN)
	}
	if l.Bridge.Members != nil {
		kinds = append(kinds, LinkBridge)
	}
	return kinds
}

// Kind is empty for a link that has none, or several.
func (l Link) Kind() LinkKind {
	if kinds := l.kinds(); len(kinds) == 1 {
		return kinds[0]
	}
	return ""
}

// Members returns those of a bond or a bridge.
func (l Link) Members() []string { return slices.Concat(l.Bond.Members, l.Bridge.Members) }

// Lower returns the links that this one stands on.
func (l Link) Lower() []string {
	if l.VLAN.Link != "" {
		return []string{l.VLAN.Link}
	}
	return l.Members()
}

// AllRoutes returns the routes, with the gateway's last.
func (l Link) AllRoutes() []Route {
	if !l.Gateway.IsValid() {
		return l.Routes
	}
	return append(slices.Clone(l.Routes), Route{To: netip.PrefixFrom(l.Gateway, 0).Masked(), Via: l.Gateway})
}

// OnLink reports whether addr is in the subnet of one of the static addresses, or link-local.
func (l Link) OnLink(addr netip.Addr) bool {
	return (addr.Is6() && addr.IsLinkLocalUnicast()) || slices.ContainsFunc(l.Addresses, func(a LinkAddress) bool { return a.Contains(addr) })
}

// Names returns the names in order.
func (ls Links) Names() []string { return slices.Sorted(maps.Keys(ls)) }

// Master returns the bond or bridge that a link is a member of, or "".
func (ls Links) Master(name string) string {
	for _, other := range ls.Names() {
		if slices.Contains(ls[other].Members(), name) {
			return other
		}
	}
	return ""
}

// CarriesVLAN reports whether any VLAN stands on the link.
func (ls Links) CarriesVLAN(name string) bool {
	for _, other := range ls {
		if other.VLAN.Link == name {
			return true
		}
	}
	return false
}

// DefaultMTU is Ethernet's.
const DefaultMTU = 1500

// deepestStack is a VLAN on a bridge of a VLAN on a bond of cards.
const deepestStack = 4

// MTU returns the link's own, or else the least of the links below it. It is zero if the settings give none.
func (ls Links) MTU(name string) int { return ls.mtu(name, deepestStack) }

// mtu is bounded in depth, as it also sees links that have yet to be validated.
func (ls Links) mtu(name string, depth int) int {
	l := ls[name]
	if l.MTU != 0 || len(l.Lower()) == 0 || depth == 0 {
		return l.MTU
	}
	least := maxMTU
	for _, lower := range l.Lower() {
		least = min(least, ls.mtu(lower, depth-1))
	}
	return least
}

// Automatic says how a link gets addresses by itself.
type Automatic struct{ DHCP4, DHCP6, SLAAC bool }

// Automatic fills in the defaults. DHCPv4 is on for a link with no address, and
// SLAAC for one with no IPv6 address, unless it only carries other links.
func (ls Links) Automatic(name string) Automatic {
	l := ls[name]
	bare := len(l.Addresses) == 0
	onlyCarries := ls.Master(name) != "" || (bare && ls.CarriesVLAN(name))
	hasIPv6 := slices.ContainsFunc(l.Addresses, func(a LinkAddress) bool { return a.Addr().Is6() })
	return Automatic{
		DHCP4: switchOr(l.DHCP4, bare && !onlyCarries),
		DHCP6: switchOr(l.DHCP6, false),
		SLAAC: switchOr(l.SLAAC, !hasIPv6 && !onlyCarries),
	}
}

func switchOr(set *bool, fallback bool) bool {
	if set == nil {
		return fallback
	}
	return *set
}
