package secrets

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ringFolder, beside the person's first key, holds those that rotations have made.
// The first key is never replaced: other clusters and older backups need it.
const ringFolder = "keys"

// LoadKeys returns the key of LoadKey, followed by those that rotations have made.
func LoadKeys() ([]Key, error) {
	first, err := LoadKey()
	if err == nil {
		return append([]Key{first}, laterKeys()...), nil
	}
	if later := laterKeys(); len(later) > 0 && os.Getenv(identityEnv) == "" {
		return later, nil
	}
	return nil, err
}

// laterKeys passes over what is no key, so that a stray file locks nobody out.
func laterKeys() (keys []Key) {
	dir, err := ringDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if data, err := os.ReadFile(path); err == nil {
			if key, err := parseKey(data, path); err == nil {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func ringDir() (string, error) {
	path, err := keyPath()
	return filepath.Join(filepath.Dir(path), ringFolder), err
}

// AddKey makes the person a further key, for the named cluster.
func AddKey(cluster string) (Key, error) {
	dir, err := ringDir()
	if err != nil {
		return Key{}, err
	}
	path := filepath.Join(dir, fmt.Sprintf("%s-%x", cluster, random(4)))
	if err := createKey(path); err != nil {
		return Key{}, fmt.Errorf("cannot make your new key: %w; set $%s to a folder that you may write to", err, homeEnv)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Key{}, err
	}
	return parseKey(data, path)
}

// Privates returns the private halves.
func Privates(keys []Key) []ed25519.PrivateKey {
	privates := make([]ed25519.PrivateKey, len(keys))
	for i, key := range keys {
		privates[i] = key.Private
	}
	return privates
}

// OpenWithAny is Open with whichever of the person's keys fits.
func OpenWithAny(sealed []byte) (*Secrets, Key, error) {
	keys, err := LoadKeys()
	if err != nil {
		return nil, Key{}, err
	}
	for _, key := range keys {
		if s, err := Open(sealed, key.Private); !errors.Is(err, ErrNotRecipient) {
			return s, key, err
		}
	}
	return nil, Key{}, fmt.Errorf("%w (%s); use an admin's", ErrNotRecipient, keys[0].Source)
}
