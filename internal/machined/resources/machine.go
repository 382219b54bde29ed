package resources

import (
	"crypto/ed25519"
	"net/netip"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Config is the node's verified config. A blank node has none.
var Config = graph.Kind[*document.Config]{Name: "configs", Awaited: "a config", Sensitive: true}

// Settings is the part of Config that people may read.
var Settings = graph.Kind[document.Settings]{Name: "settings", Awaited: "a config"}

// ClaimCode exists only on a blank node.
var ClaimCode = graph.Kind[identity.ClaimCode]{Name: "claimcodes", Awaited: "a claim code", Sensitive: true}

// Identity is the key that the node made on its first boot. A wipe loses it,
// and that is how the cluster tells one machine from the next under a name.
var Identity = graph.Kind[ed25519.PrivateKey]{Name: "identities", Awaited: "the node's identity key", Sensitive: true}

// Modules exists once the drivers of the devices present at boot, and the
// modules that Kubernetes needs, are loaded.
var Modules = graph.Kind[struct{}]{Name: "modules", Awaited: "the kernel's modules"}

// VolumeStatus is a partition that is mounted and fit for use.
type VolumeStatus struct {
	Path   string `json:"path"`
	Device string `json:"device,omitempty"`
	Bytes  uint64 `json:"bytes,omitempty"`
}

// Volume has the name of a writable partition as its ID.
var Volume = graph.Kind[VolumeStatus]{Name: "volumes", Awaited: "the %s partition"}

// AddressSet is the node's own addresses.
type AddressSet struct {
	// Node has one for each family of network.podCIDR, in that order. On a
	// blank node it has the likeliest one.
	Node []netip.Addr `json:"node"`
	// All leaves out loopback, link-local and pod network addresses. It is sorted.
	All []netip.Addr `json:"all"`
}

// Addresses exists once the node has an address in every family that it needs.
var Addresses = graph.Kind[AddressSet]{Name: "addresses", Awaited: "a network address"}

// HostStatus is what the node calls itself, and whom it asks for other names.
type HostStatus struct {
	Hostname    string       `json:"hostname"`
	MachineID   string       `json:"machineID"`
	Nameservers []netip.Addr `json:"nameservers"`
}

// Host exists once the configured name is the host name, and the files in
// layout.EtcDir are written.
var Host = graph.Kind[HostStatus]{Name: "hosts", Awaited: "the host name and resolver"}

// Sysctls holds the kernel settings in force. It exists once the built-in ones are.
var Sysctls = graph.Kind[map[string]string]{Name: "sysctls", Awaited: "the kernel's settings"}
