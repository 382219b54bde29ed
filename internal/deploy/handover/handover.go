// Package handover holds the two files through which machined and `kube deploy`
// talk. Both last for one boot, so both sides are always of one release.
package handover

import (
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Job is what machined asks of the process. It holds secrets.
type Job struct {
	Node       string                 `json:"node"`
	Kubeconfig string                 `json:"kubeconfig"`
	Deploy     document.Deploy        `json:"deploy"`
	Secrets    document.DeploySecrets `json:"secrets"`
	// Variables are those beside the secrets, by name.
	Variables  map[string]string   `json:"variables"`
	Registries document.Registries `json:"registries"`
	// NoCNI is set where the pod network is the user's.
	NoCNI bool `json:"noCNI,omitempty"`
	// OnTrial holds back removals, which going back to the earlier settings would not undo.
	OnTrial bool `json:"onTrial,omitempty"`
}

// Report is what the process tells machined.
type Report struct {
	// Job and Run are as the process was given them.
	Job string `json:"job"`
	Run int    `json:"run"`
	// Over says that the process has nothing more to do. Unless Again is zero, another is due at that time.
	Over  bool      `json:"over,omitempty"`
	Again time.Time `json:"again,omitzero"`
	// Revision and Digest are those of the declarations that the cluster follows.
	Revision uint64 `json:"revision,omitempty"`
	Digest   string `json:"digest,omitempty"`
	// Behind is set if they are not the job's, which was then left undone.
	Behind bool `json:"behind,omitempty"`
	Outcome
}

// Outcome is how far the cluster has come with its declarations.
type Outcome struct {
	// Tried is set once each of them was, and Held if removals then waited for a trial's end.
	Tried bool `json:"tried,omitempty"`
	Held  bool `json:"held,omitempty"`
	// Pending names the manifests and charts that are being worked on.
	Pending []string `json:"pending,omitempty"`
	// Failures and Kept are sentences.
	Failures []string `json:"failures,omitempty"`
	Kept     []string `json:"kept,omitempty"`
}
