package upgrade

import (
	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
)

// record is shared with the other slot's release, so fields are only ever added.
type record struct {
	A content `json:"a,omitzero"`
	B content `json:"b,omitzero"`
	// Trial is about the last image that was activated, until it has passed.
	Trial   trial   `json:"trial,omitzero"`
	Failure failure `json:"failure,omitzero"`
	// Serial is the highest that an entry ever had.
	Serial uint64 `json:"serial,omitempty"`
}

// content is what a slot holds. Of the image that came with the disk only the release is known.
type content struct {
	artifact.Statement
	// Written counts the bytes of root and UKI that are safely in the slot.
	Written int64 `json:"written,omitempty"`
	// Verified is set once the slot and the staged UKI have been read back.
	Verified bool `json:"verified,omitempty"`
}

type trial struct {
	Serial uint64 `json:"serial"`
	Before Health `json:"before"`
	// OneWay has the old image's entry removed once the new one is good.
	OneWay bool `json:"oneWay,omitempty"`
}

type failure struct {
	Serial  uint64           `json:"serial"`
	Release artifact.Release `json:"release"`
	Reason  string           `json:"reason"`
}

func (r *record) slot(label string) *content {
	if label == layout.PartitionRootA {
		return &r.A
	}
	return &r.B
}

func otherSlot(label string) string {
	if label == layout.PartitionRootA {
		return layout.PartitionRootB
	}
	return layout.PartitionRootA
}

func total(s artifact.Statement) int64 { return s.Root.Size + s.UKI.Size }
