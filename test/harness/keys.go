package harness

import (
	"crypto/ed25519"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// IdentityFile returns the path of the key that the cluster was made with.
func (c *Cluster) IdentityFile() string { return filepath.Join(c.Home, "identity") }

// adminKey returns that key or, after a rotation, the one that the cluster file lists in its place.
func (c *Cluster) adminKey() ed25519.PrivateKey {
	c.t.Helper()
	rotated, err := filepath.Glob(filepath.Join(c.Home, "keys", "*"))
	c.Must(err)
	trust := document.Trust{People: c.Config().Trust.People}
	for _, path := range append(rotated, c.IdentityFile()) {
		key, err := identity.ParsePrivateKey(ReadFile(c.t, path))
		if err != nil {
			// A killed rotation may leave half a key.
			continue
		}
		if _, _, listed := trust.Person(key.Public().(ed25519.PublicKey)); listed {
			return key
		}
	}
	c.t.Fatalf("the cluster file lists none of the keys in %s", c.Home)
	return nil
}

func (c *Cluster) secrets() *secrets.Secrets {
	c.t.Helper()
	opened, err := secrets.Open(ReadFile(c.t, c.SecretsFile()), c.adminKey())
	c.Must(err)
	return opened
}
