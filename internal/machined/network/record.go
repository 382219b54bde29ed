package network

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"net/netip"

	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// record lets a new machined undo what an earlier one did. It lies in /run, and
// each entry is written before the kernel is told. Its keys are the kernel's names.
type record struct {
	// Links stand in until the new machined has read its settings.
	Links config.Links `json:"links,omitempty"`
	// Cards maps cards to their settings.
	Cards map[string]string `json:"cards"`
	// Made maps the bonds, VLANs and bridges to their shapes.
	Made      map[string]string         `json:"made"`
	Addresses map[string][]netip.Prefix `json:"addresses"`
	// MTUs holds what to go back to.
	MTUs map[string]int `json:"mtus"`

	file  statefile.File[*record]
	saved []byte
}

func loadRecord(path string) *record {
	file := statefile.File[*record]{Path: path, Version: 1}
	r, err := file.Load()
	if err != nil {
		slog.Warn("earlier changes to the links cannot be undone before a reboot", "error", err)
	}
	if r == nil {
		r = &record{Cards: map[string]string{}, Made: map[string]string{}, Addresses: map[string][]netip.Prefix{}, MTUs: map[string]int{}}
	}
	r.file = file
	r.saved, _ = json.Marshal(r) // It always encodes.
	return r
}

func (r *record) save() error {
	data, err := json.Marshal(r)
	if err != nil || bytes.Equal(data, r.saved) {
		return err
	}
	if err := r.file.Save(r); err != nil {
		return err
	}
	r.saved = data
	return nil
}
