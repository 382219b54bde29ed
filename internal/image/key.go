package image

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// keyFile returns the absolute path of the signing key. The default lies outside
// the checkout, so that it is neither committed nor cleaned away.
func (b Build) keyFile() (string, error) {
	if b.SigningKey != "" {
		return filepath.Abs(b.SigningKey)
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the signing key (%w); set SIGNING_KEY=FILE", err)
	}
	return filepath.Join(dir, "keelson", "signing-key"), nil
}

// signingKey reads the builder's key, and makes it if there is none.
func (b Build) signingKey() (ed25519.PrivateKey, error) {
	file, err := b.keyFile()
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) {
		if err := createKey(file); err != nil {
			return nil, fmt.Errorf("make a signing key: %w; set SIGNING_KEY to a file that you may write", err)
		}
		b.logf("Made the signing key %s. Keep it: nodes built with it take upgrades that it signs.", file)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the signing key: %w", err)
	}
	key, err := identity.ParsePrivateKey(data)
	if err != nil {
		return nil, fmt.Errorf("signing key %s: %w", file, err)
	}
	return key, nil
}

// createKey links a whole file into place, so that of two builds that race, both
// use the winner's key.
func createKey(file string) (err error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	data, err := identity.MarshalPrivateKey(key)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700)); err != nil {
		return err
	}
	draft := fmt.Sprintf("%s.%x", file, key[ed25519.SeedSize:])
	if err := atomicfile.Write(draft, data, 0o600); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(draft)) }()
	if err := os.Link(draft, file); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.Write(file+".pub", []byte(artifact.PublicKey(key)+"\n"), 0o644)
}
