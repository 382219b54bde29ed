package project

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// vault is secrets.age and its content, or why it cannot be opened. It is zero until it is needed.
type vault struct {
	sealed  []byte
	secrets *secrets.Secrets
	err     error
}

func (p *Project) secretsFile() string { return filepath.Join(p.Dir(), SecretsFileName) }

// Secrets returns the content of secrets.age, which is not to be changed. If the
// file is missing or is not for this person, the error matches ErrNoSecrets.
func (p *Project) Secrets() (*secrets.Secrets, error) {
	v := p.openVault()
	return v.secrets, v.err
}

func (p *Project) openVault() vault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if v := &p.vault; v.secrets == nil && v.err == nil {
		if v.sealed == nil {
			v.sealed, v.err = readSealed(p.secretsFile())
			p.stored = v.sealed
		}
		if v.err == nil {
			v.secrets, v.err = p.unseal(v.sealed)
		}
	}
	return p.vault
}

func readSealed(path string) ([]byte, error) {
	sealed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w, and %s is missing; it belongs beside the cluster file, where osctl init wrote it", ErrNoSecrets, path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the secrets: %w", err)
	}
	return sealed, nil
}

func (p *Project) unseal(sealed []byte) (*secrets.Secrets, error) {
	key, err := p.key()
	if err != nil {
		return nil, err
	}
	s, err := secrets.Open(sealed, key.Private)
	_, adminKeys := admins(p.Cluster.Trust)
	switch trust, path := p.Cluster.Trust, p.secretsFile(); {
	case errors.Is(err, secrets.ErrNotRecipient) && identity.ListsKey(adminKeys, key.Public()):
		return nil, fmt.Errorf("%w, and your key (%s) does not open %s; if you are a new admin, have another run osctl apply-config and commit that file", ErrNoSecrets, key.Source, path)
	case errors.Is(err, secrets.ErrNotRecipient):
		return nil, fmt.Errorf("%w, and your key (%s) does not open %s; use an admin's key", ErrNoSecrets, key.Source, path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case trust.ID != "" && trust.ID != s.TrustID:
		return nil, fmt.Errorf("%s belongs to another cluster: it has trust.id %s, and %s has %s; put this cluster's own there", path, s.TrustID, p.File, trust.ID)
	case len(trust.MachineCAs) > 0 && !identity.ListsKey(trust.MachineCAs, s.MachineCAs()[0]):
		return nil, fmt.Errorf("trust.machineCAs in %s lacks the key in %s; add %q", p.File, path, s.MachineCAs()[0])
	}
	return s, nil
}

// setVault refuses to write over a file that has changed since it was read, which could lose a new key.
func (p *Project) setVault(v vault, write bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if write && !p.unsaved.secrets {
		now, err := readSealed(p.secretsFile())
		if err != nil {
			return err
		}
		if !bytes.Equal(now, p.stored) {
			return fmt.Errorf("something else has changed %s meanwhile; let that finish, and run the command again", p.secretsFile())
		}
		if err := Replace(p.secretsFile(), v.sealed); err != nil {
			return err
		}
		p.stored = v.sealed
	}
	p.vault = v
	return nil
}

// SetSecrets replaces the content of secrets.age, unless it is the same.
func (p *Project) SetSecrets(s *secrets.Secrets) error { return p.replaceSecrets(s, true) }

// SetSecretsAfter lets do see the new secrets, and stores them only if it succeeds.
// If it does not, the project is not to be used again.
func (p *Project) SetSecretsAfter(s *secrets.Secrets, do func() error) error {
	if err := p.replaceSecrets(s, false); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return p.setVault(p.openVault(), true)
}

func (p *Project) replaceSecrets(s *secrets.Secrets, write bool) error {
	if err := p.RequireAdmin(); err != nil {
		return err
	}
	trust, err := p.Trust()
	if err != nil {
		return err
	}
	return p.seal(s, trust, write)
}

func (p *Project) seal(s *secrets.Secrets, trust config.Trust, write bool) error {
	if v := p.openVault(); v.err != nil || reflect.DeepEqual(v.secrets, s) {
		return v.err
	}
	_, keys := admins(trust)
	sealed, err := s.Seal(keys)
	if err != nil {
		return err
	}
	return p.setVault(vault{sealed: sealed, secrets: s}, write)
}

// editSecrets gives edit a shallow copy.
func (p *Project) editSecrets(edit func(*secrets.Secrets)) error {
	if err := p.RequireAdmin(); err != nil {
		return err
	}
	next := *p.openVault().secrets
	edit(&next)
	return p.SetSecrets(&next)
}
