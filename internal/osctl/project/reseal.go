package project

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// admins returns the admins' names in order, and their keys.
func admins(trust config.Trust) (names, keys []string) {
	for _, name := range slices.Sorted(maps.Keys(trust.People)) {
		if person := trust.People[name]; person.Role == config.AccessAdmin {
			names, keys = append(names, name), append(keys, strings.TrimSpace(person.Key))
		}
	}
	return names, keys
}

// Reseal has secrets.age open for the file's admins and for nobody else, and
// returns what that changes, in words for people. It does nothing for someone
// who is no admin or cannot open the file, so nobody locks themselves out.
func (p *Project) Reseal(dryRun bool) (changes []string, err error) {
	key, err := p.key()
	if err != nil {
		return nil, err
	}
	names, keys := admins(p.Cluster.Trust)
	if !identity.ListsKey(keys, key.Public()) {
		return nil, nil
	}
	v := p.openVault()
	if err := v.err; errors.Is(err, ErrNoSecrets) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if changes, err = readerChanges(v.sealed, names, keys); err == nil && len(changes) > 0 {
		// A dry run keeps it in memory, since the nodes' copies would change too.
		if v.sealed, err = secrets.Reseal(v.sealed, key.Private, keys); err == nil {
			err = p.setVault(v, !dryRun)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot encrypt %s to the admins in %s: %w; check that you may write to its folder", p.secretsFile(), p.File, err)
	}
	return changes, nil
}

func readerChanges(sealed []byte, names, keys []string) (changes []string, err error) {
	opens, others, err := secrets.Readers(sealed, keys)
	for i, already := range opens {
		if !already {
			changes = append(changes, "let "+names[i]+" open it")
		}
	}
	if others > 0 {
		changes = append(changes, fmt.Sprintf("drop the keys that are no admin's (%d)", others))
	}
	return changes, err
}
