package flannel

import (
	"encoding/json"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
)

type cniList struct {
	Version string      `json:"cniVersion"`
	Name    string      `json:"name"`
	Plugins []cniPlugin `json:"plugins"`
}

type cniPlugin struct {
	Type string `json:"type"`

	// For bridge.
	Bridge           string  `json:"bridge,omitempty"`
	IsDefaultGateway bool    `json:"isDefaultGateway,omitempty"`
	ForceAddress     bool    `json:"forceAddress,omitempty"`
	HairpinMode      bool    `json:"hairpinMode,omitempty"`
	MTU              int     `json:"mtu,omitempty"`
	IPAM             cniIPAM `json:"ipam,omitzero"`

	// For portmap.
	Backend      string          `json:"backend,omitempty"`
	Capabilities cniCapabilities `json:"capabilities,omitzero"`
}

type cniIPAM struct {
	Type    string       `json:"type"`
	DataDir string       `json:"dataDir"`
	Ranges  [][]cniRange `json:"ranges"`
}

type cniRange struct {
	Subnet string `json:"subnet"`
}

type cniCapabilities struct {
	PortMappings bool `json:"portMappings"`
}

// conflist is the CNI configuration for pods in the node's own ranges.
func conflist(cfg *subnet.Config, own *lease.Lease, mtu int) ([]byte, error) {
	// No pod outlives a boot, so allocations kept in /run cannot leak in a power cut.
	ipam := cniIPAM{Type: "host-local", DataDir: "/run/cni/networks"}
	if cfg.EnableIPv4 {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{own.Subnet.String()}})
	}
	if cfg.EnableIPv6 {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{own.IPv6Subnet.String()}})
	}
	return json.MarshalIndent(cniList{
		Version: "1.0.0",
		Name:    "keelson",
		Plugins: []cniPlugin{
			// ForceAddress lets the bridge follow when the node gets another range.
			{Type: "bridge", Bridge: "cni0", IsDefaultGateway: true, ForceAddress: true, HairpinMode: true, MTU: mtu, IPAM: ipam},
			{Type: "portmap", Backend: "nftables", Capabilities: cniCapabilities{PortMappings: true}},
		},
	}, "", "  ")
}
