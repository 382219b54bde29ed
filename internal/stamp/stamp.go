// Package stamp is the file on a boot medium that ties it to a cluster.
//
// Every image has one, which says nothing at first. It has a fixed size, so that
// it can be filled in without knowing the file system around it, and it lies
// beside the UKI, so that no signature covers it.
package stamp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	// Size is that of the file.
	Size = 16 << 10
	// File is its name in bootentry.Folder, on a node's disk.
	File = "keelson-stamp.json"

	version = 1
	// An unfilled stamp starts at a sector's boundary, as every file on FAT does.
	sector = 512
)

// Stamp is what a blank node starts with.
type Stamp struct {
	// ClaimCode, if zero, leaves the node to make one up.
	ClaimCode identity.ClaimCode `json:"claimCode,omitzero"`
	// Links get it on a network that has no DHCP.
	Links config.Links `json:"links,omitempty"`
}

type stored struct {
	Version int `json:"keelsonStamp"`
	Stamp
}

// Encode returns Size bytes.
func (s Stamp) Encode() ([]byte, error) {
	data, err := json.Marshal(stored{version, s})
	if err != nil {
		return nil, err
	}
	if len(data) > Size {
		return nil, fmt.Errorf("the links take %d bytes, and a medium has room for %d; stamp it with fewer, and add the others afterwards", len(data), Size)
	}
	return append(data, bytes.Repeat([]byte(" "), Size-len(data))...), nil
}

// Unfilled returns the file that a new image has.
func Unfilled() []byte {
	data, _ := Stamp{}.Encode() // It is small, and always encodes.
	return data
}

// Decode reads the file.
func Decode(data []byte) (Stamp, error) {
	var s stored
	err := json.Unmarshal(data, &s)
	switch {
	case s.Version > version:
		return Stamp{}, fmt.Errorf("the stamp has format %d, and this release reads up to %d", s.Version, version)
	case err != nil || s.Version < 1:
		return Stamp{}, errors.New("the stamp is damaged")
	}
	return s.Stamp, nil
}

// Fill writes s over the unfilled stamp in image, which starts at a sector's boundary.
func (s Stamp) Fill(image []byte) error {
	data, err := s.Encode()
	if err != nil {
		return err
	}
	unfilled := Unfilled()
	for at := 0; at < len(image); at += sector {
		if bytes.HasPrefix(image[at:], unfilled) {
			copy(image[at:], data)
			return nil
		}
	}
	return errors.New("it has been stamped before, or is no Keelson image; start from the file that the build made")
}
