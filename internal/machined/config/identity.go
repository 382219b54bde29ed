package config

import (
	"crypto/ed25519"
	"fmt"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// self is what a node makes up on its first boot, and keeps until it is wiped.
type self struct {
	Key       ed25519.PrivateKey `json:"key"`
	ClaimCode identity.ClaimCode `json:"claimCode"`
}

func identityFile(dir string) statefile.File[self] {
	return statefile.File[self]{Path: filepath.Join(dir, "identity.json"), Version: 1}
}

func loadIdentity(dir string, seeds Seeds) (self, error) {
	file := identityFile(dir)
	me, err := file.Load()
	if err != nil || len(me.Key) == ed25519.PrivateKeySize {
		return me, err
	}
	seed, err := seeds(layout.SeedClaimCode)
	if err != nil {
		return me, err
	}
	me.ClaimCode = identity.NewClaimCode()
	if len(seed) > 0 {
		if me.ClaimCode, err = identity.ParseClaimCode(string(seed)); err != nil {
			return me, fmt.Errorf("the seeded claim code: %w", err)
		}
	}
	if _, me.Key, err = ed25519.GenerateKey(nil); err != nil {
		return me, err
	}
	return me, file.Save(me)
}
