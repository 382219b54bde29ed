package resources

import (
	"crypto/ed25519"
	"net/netip"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/pkg/machinery/config"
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

// ModuleSet is what became of the config's kernel modules.
type ModuleSet struct {
	// Generation is that of the settings which were last gone through.
	Generation uint64 `json:"generation"`
	// States says in words how each module is, including one that could not be unloaded.
	States map[string]string `json:"states,omitempty"`
}

// KernelModules exists once the config's modules were tried.
var KernelModules = graph.Kind[ModuleSet]{Name: "kernelmodules", Awaited: "the config's kernel modules"}

// VolumeStatus is a partition that is mounted and fit for use.
type VolumeStatus struct {
	Path      string `json:"path"`
	Device    string `json:"device,omitempty"`
	Bytes     uint64 `json:"bytes,omitempty"`
	Encrypted bool   `json:"encrypted,omitempty"`
}

// Volume has the name of a writable partition as its ID.
var Volume = graph.Kind[VolumeStatus]{Name: "volumes", Awaited: "the %s partition"}

// LockStatus is what a node knows while its disk is locked.
type LockStatus struct {
	// Code is from identity.LockCode.
	Code  identity.ClaimCode `json:"code"`
	Links config.Links       `json:"links,omitempty"`
}

// Locked exists on a node that waits for its recovery key.
var Locked = graph.Kind[LockStatus]{Name: "locks", Sensitive: true}

// VolumesMounted is the last generation of the settings whose extra disks were all mounted.
var VolumesMounted = graph.Kind[uint64]{Name: "volumesmounted", Awaited: "the extra disks"}

// AddressSet is the node's own addresses.
type AddressSet struct {
	// Node has one for each family of network.podCIDR, in that order. On a
	// blank node it has the likeliest one.
	Node []netip.Addr `json:"node"`
	// All leaves out loopback, link-local and pod network addresses. It is sorted.
	All []netip.Addr `json:"all"`
	// Uplink changes when the link that has Node[0] does. It is set only on a node with links settings.
	Uplink string `json:"uplink,omitempty"`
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

// Unattended exists on a node that runs from a medium and has found a bundle.
var Unattended = graph.Kind[config.Install]{Name: "installs"}

// Notices are sentences for osctl status on what does not keep the node from being ready. The ID names their subject.
var Notices = graph.Kind[[]string]{Name: "notices", Shared: true}
