package registry

import (
	"bytes"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	recordVersion = 1
	// unheard is how many generations a machine may have stored that the cluster
	// never heard of, having been cut off before it was removed.
	unheard = 1000
)

// Admit decides what is stored when a machine offers its record under a name.
// held is zero if the name is new. A refusal leaves held as it is.
func Admit(held, offered resources.Record) (next resources.Record, refusal *resources.Refusal) {
	offered.Version = recordVersion
	pinned := Pins(held, offered.Key)
	bar := held.Generation
	if held.Removed && bytes.Equal(held.Key, offered.Key) {
		bar += unheard
	}
	switch {
	case offered.Generation > bar, pinned && offered.Generation == held.Generation:
		return offered, nil
	case pinned:
		// A call that was overtaken by a later one of the same machine.
		return held, nil
	}
	return held, &resources.Refusal{Generation: bar + 1, Removed: held.Removed}
}

// Bury returns the tombstone for a name. That of a node which never joined
// refuses the first generation, which a bundle rendered for it would have.
func Bury(held resources.Record) resources.Record {
	return resources.Record{Version: recordVersion, Key: held.Key, Generation: max(held.Generation, 1), Roles: held.Roles, Removed: true}
}

// Pins reports whether key is that of the machine that holds the record's name.
func Pins(held resources.Record, key []byte) bool {
	return !held.Removed && len(key) > 0 && bytes.Equal(held.Key, key)
}
