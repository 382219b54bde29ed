package backup

import (
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// FormatVersion is the version in a backup's manifest.
const FormatVersion = 1

// The entries, in their order.
const (
	manifestEntry  = "manifest.json"
	trustEntry     = "trust.json"
	secretsEntry   = "secrets.age"
	settingsFolder = "settings/"
	snapshotEntry  = "etcd.db"
	sealEntry      = "checksums.json"
)

// Manifest says what a backup is of.
type Manifest struct {
	Version   int       `json:"version"`
	Cluster   string    `json:"cluster"`
	TrustID   string    `json:"trustID"`
	ClusterID string    `json:"clusterID"`
	Epoch     uint64    `json:"epoch"`
	Time      time.Time `json:"time"`
	// Node made it, and ran Release.
	Node    string `json:"node"`
	Release string `json:"release"`
	// SnapshotSize includes the hash with which etcd ends a snapshot.
	SnapshotSize int64 `json:"snapshotSize"`
	// Generations holds, by node, that of its record in the snapshot, or a later
	// one. Another machine needs a higher one to take the name.
	Generations map[string]uint64 `json:"generations"`
}

// Contents is all of a backup but the snapshot.
type Contents struct {
	Manifest Manifest
	Trust    document.Envelope
	// Secrets is secrets.age, as it lies beside the cluster file.
	Secrets []byte
	// Settings holds each node's, by its name.
	Settings map[string]document.Envelope
}

// seal is the last entry.
type seal struct {
	// Sums has a line for each other entry, as sha256sum prints them.
	Sums string `json:"sums"`
	// Certificate is the node's API certificate, whose key made Signature.
	Certificate []byte `json:"certificate"`
	Signature   []byte `json:"signature"`
}

// signed keeps the signature from passing for one of a TLS handshake, which uses the same key.
func (s seal) signed() []byte { return []byte("keelson backup v1\n" + s.Sums) }
