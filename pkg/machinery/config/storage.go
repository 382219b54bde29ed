package config

import (
	"maps"
	"slices"
)

// Encryption says how STATE, ETCD and DATA are kept.
type Encryption string

// The ways. Empty is EncryptionNone.
const (
	EncryptionNone Encryption = "none"
	// EncryptionTPM is LUKS2, with the key sealed to the machine's TPM.
	EncryptionTPM Encryption = "tpm"
)

// Volume is a whole extra disk, mounted for pods.
type Volume struct {
	// Disk chooses the one disk that fits all its fields.
	Disk DiskMatch `json:"disk,omitzero"`
}

// maxVolumeName is the longest label of an ext4 file system.
const maxVolumeName = 16

func (r *report) checkStorage(p path, n Node) {
	if n.Encryption != "" {
		oneOf(r, p.to("encryption"), n.Encryption, EncryptionNone, EncryptionTPM)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Volumes)) {
		if len(name) > maxVolumeName || !dnsLabel().MatchString(name) {
			r.key(p.to("volumes", name), `%s is not a valid volume name; use up to %d lower-case letters, digits and "-"`, quote(name), maxVolumeName)
		}
		r.checkDiskMatch(p.to("volumes", name, "disk"), n.Volumes[name].Disk)
	}
}

// checkVolumeDisks needs the defaults merged in.
func (r *report) checkVolumeDisks(p path, volumes map[string]Volume) {
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		if volumes[name].Disk == (DiskMatch{}) {
			r.key(p.to(name), "%s names no disk; add one, such as disk: {serial: S4EWNX0N}", p.to(name))
		}
	}
}
