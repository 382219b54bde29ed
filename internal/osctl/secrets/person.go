package secrets

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	homeEnv     = "OSCTL_HOME"
	identityEnv = "OSCTL_IDENTITY"
)

// Key is a person's own key.
type Key struct {
	Private ed25519.PrivateKey
	// Source says where the key came from, in words for people.
	Source string
}

// Public returns the public half in OpenSSH's one-line form.
func (k Key) Public() string { return identity.FormatPublicKey(k.PublicKey()) }

// PublicKey returns the public half.
func (k Key) PublicKey() ed25519.PublicKey { return ed25519.PublicKey(k.Private[ed25519.SeedSize:]) }

// LoadKey reads the key in $OSCTL_IDENTITY, which holds its text or its path,
// or else the one under $OSCTL_HOME.
func LoadKey() (Key, error) {
	if value := os.Getenv(identityEnv); value != "" {
		return keyFromEnv(value)
	}
	path, err := keyPath()
	if err != nil {
		return Key{}, err
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Key{}, fmt.Errorf("there is no key at %s; copy yours there, pass it in $%s, or make one with: osctl access request", path, identityEnv)
	}
	if err != nil {
		return Key{}, fmt.Errorf("cannot read your key: %w", err)
	}
	return parseKey(data, path)
}

// EnsureKey is LoadKey, but first makes a key if the person has none.
func EnsureKey() (Key, error) {
	if os.Getenv(identityEnv) != "" {
		return LoadKey()
	}
	path, err := keyPath()
	if err != nil {
		return Key{}, err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createKey(path); err != nil {
			return Key{}, fmt.Errorf("cannot make your key: %w; set $%s to a folder that you may write to", err, homeEnv)
		}
	}
	return LoadKey()
}

func keyFromEnv(value string) (Key, error) {
	data := []byte(value)
	if !holdsKey(value) {
		var err error
		// The error would quote the value, which may be a mangled key.
		if data, err = os.ReadFile(value); err != nil {
			return Key{}, fmt.Errorf("$%s holds neither a private key nor the path of a readable file; set it to the whole text of your key", identityEnv)
		}
	}
	return parseKey(data, "$"+identityEnv)
}

func parseKey(data []byte, source string) (Key, error) {
	private, err := identity.ParsePrivateKey(data)
	if err != nil {
		return Key{}, fmt.Errorf("%s: %w", source, err)
	}
	return Key{Private: private, Source: source}, nil
}

// Home returns the folder of the person's keys.
func Home() (string, error) {
	if home := os.Getenv(homeEnv); home != "" {
		return home, nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for your key (%w); set $%s", err, homeEnv)
	}
	return filepath.Join(dir, "osctl"), nil
}

func keyPath() (string, error) {
	home, err := Home()
	return filepath.Join(home, "identity"), err
}

// KeyVariables lists the variables that say where the person's key is, with absolute
// paths, for an osctl that runs elsewhere. One that holds the key itself is left out.
func KeyVariables() iter.Seq2[string, string] {
	return func(yield func(name, path string) bool) {
		for _, name := range []string{homeEnv, identityEnv} {
			value := os.Getenv(name)
			if path, err := filepath.Abs(value); err == nil && value != "" && !holdsKey(value) && !yield(name, path) {
				return
			}
		}
	}
}

func holdsKey(value string) bool { return strings.Contains(value, "PRIVATE KEY") }

// createKey links a whole file into place. Of two commands that race, both end
// up with the winner's key, where a rename would lock the loser out of its cluster.
func createKey(path string) error {
	data, err := identity.MarshalPrivateKey(ed25519.NewKeyFromSeed(random(ed25519.SeedSize)))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := fmt.Sprintf("%s.%x", path, random(8))
	if err := atomicfile.Write(draft, data, 0o600); err != nil {
		return err
	}
	if err = os.Link(draft, path); errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return errors.Join(err, os.Remove(draft), atomicfile.SyncDir(filepath.Dir(path)))
}
