package document

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// MaxUnpacked is the most bytes that one manifest or chart may have.
const MaxUnpacked = 32 << 20

// Deploy is the cluster file's manifests and charts, with the files that they name.
// An empty one removes what was declared before. Settings without one leave it all alone.
type Deploy struct {
	// Revision orders declarations across control planes, which generations cannot: each node counts its own.
	Revision  uint64              `json:"revision"`
	Manifests map[string]Manifest `json:"manifests,omitempty"`
	Charts    map[string]Chart    `json:"charts,omitempty"`
}

// Manifest has Objects in place of its path and content.
type Manifest struct {
	config.Manifest
	// Objects are a JSON list.
	Objects Packed `json:"objects"`
}

// Chart has Archive in place of its path, and its files of values merged into the values.
type Chart struct {
	config.Chart
	// Archive is a tar file.
	Archive Packed `json:"archive,omitzero"`
}

// DeploySecrets are the values that manifests and charts name, and that settings must not hold.
type DeploySecrets struct {
	// Serial rises with every change, so that a control plane can tell that it has missed one.
	Serial uint64            `json:"serial"`
	Values map[string]string `json:"values,omitempty"`
}

// Empty reports whether d, which may be nil, declares nothing.
func (d *Deploy) Empty() bool { return d == nil || len(d.Manifests)+len(d.Charts) == 0 }

// Digest stands for what d declares, at any revision and however it was compressed. It is "" for nothing.
func (d *Deploy) Digest() string {
	if d.Empty() {
		return ""
	}
	bare := Deploy{Manifests: map[string]Manifest{}, Charts: map[string]Chart{}}
	for name, m := range d.Manifests {
		m.Objects.Gzip = nil
		bare.Manifests[name] = m
	}
	for name, c := range d.Charts {
		c.Archive.Gzip = nil
		bare.Charts[name] = c
	}
	data, _ := json.Marshal(bare) // The values were JSON before.
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// Packed is a compressed file.
type Packed struct {
	// SHA256 is that of the file itself, in hex.
	SHA256 string `json:"sha256"`
	Gzip   []byte `json:"gzip,omitempty"`
}

// Pack compresses a file.
func Pack(data []byte) Packed {
	// None of this can fail: the level is valid, and the buffer grows.
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return Packed{SHA256: fmt.Sprintf("%x", sha256.Sum256(data)), Gzip: packed.Bytes()}
}

// Unpack returns the file.
func (p Packed) Unpack() ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(p.Gzip))
	if err != nil {
		return nil, errors.New("it is not compressed with gzip")
	}
	data, err := io.ReadAll(io.LimitReader(r, MaxUnpacked+1))
	switch {
	case err != nil:
		return nil, errors.New("it is damaged or cut short")
	case len(data) > MaxUnpacked:
		return nil, fmt.Errorf("it holds more than %d MiB", MaxUnpacked>>20)
	}
	return data, nil
}
