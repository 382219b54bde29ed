// Package handover holds the two files through which machined and `kube addons`
// talk. Both last for one boot, so both sides are always of one release.
package handover

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Settings is what machined tells the process. Any change restarts it.
type Settings struct {
	// Node is the node's name.
	Node string `json:"node"`
	// Addresses are those that the kubelet gives its Node, one for each family.
	Addresses []netip.Addr `json:"addresses"`
	// Since is a time in this boot before its first kubelet started.
	Since time.Time `json:"since"`
	// Network has the ranges, the VIP, the CNI and KubeProxy.
	Network config.Network `json:"network"`
	Addons  config.Addons  `json:"addons"`
	// Volumes name the node's extra disks.
	Volumes []string `json:"volumes,omitempty"`
	// Alone is set on a cluster's only control plane.
	Alone bool `json:"alone,omitempty"`
	// Kubeconfigs are for package addon alone.
	Kubeconfigs Kubeconfigs `json:"kubeconfigs"`
}

// Kubeconfigs are paths. Only a control plane has the last two.
type Kubeconfigs struct {
	Node    string `json:"node"`
	Cluster string `json:"cluster,omitempty"`
	// Admin is for the election, and to grant the others their rights.
	Admin string `json:"admin,omitempty"`
}

// Report is what the process tells machined.
type Report struct {
	// Settings is the Digest of those that it runs with.
	Settings string   `json:"settings"`
	Notices  []string `json:"notices,omitempty"`
	// Idle says that all add-ons are off, and that nothing is left to remove.
	Idle bool `json:"idle,omitempty"`
}

// Digest stands for a file of Settings.
func Digest(settings []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(settings)) }
