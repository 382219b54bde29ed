package resources

import (
	"net/netip"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

// LinkStatus is a network card, or a bond, VLAN or bridge from the settings.
type LinkStatus struct {
	// Setting is its name under links, if it is there.
	Setting string `json:"setting,omitempty"`
	// Kind is card, bond, vlan or bridge.
	Kind string `json:"kind"`
	// MAC, Driver and PCI are what a match compares.
	MAC       string         `json:"mac"`
	Driver    string         `json:"driver,omitempty"`
	PCI       string         `json:"pci,omitempty"`
	Carrier   bool           `json:"carrier"`
	MTU       int            `json:"mtu"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	// Master is the bond or bridge that it is a member of.
	Master string `json:"master,omitempty"`
	VLAN   int    `json:"vlan,omitempty"`
	// Mode is a bond's, and Active the member that an active-backup bond uses now.
	Mode   string `json:"mode,omitempty"`
	Active string `json:"active,omitempty"`
}

// Link has the kernel's name of a link as its ID.
var Link = graph.Kind[LinkStatus]{Name: "links"}

// LinksApplied is the generation of the settings whose links the kernel was last given.
var LinksApplied = graph.Kind[uint64]{Name: "linkgenerations", Awaited: "the network links to be set up"}
