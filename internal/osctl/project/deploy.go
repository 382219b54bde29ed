package project

import (
	"fmt"
	"maps"
	"time"

	"github.com/keelson-os/keelson/internal/deploy/source"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Deploy returns the manifests and charts with the files that they name, or nil if there
// are none. The files are read once, so that all control planes get the same.
func (p *Project) Deploy() (_ *document.Deploy, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deploy == nil {
		p.deploy, err = source.Read(p.File, p.Cluster)
	}
	return p.deploy, err
}

// addDeploy gives a control plane the declarations. An admin adds all stored secrets, so that a signer can name any.
func (p *Project) addDeploy(docs Documents) error {
	if !docs.Settings.Spec.Roles.Has(config.RoleControlPlane) {
		return nil
	}
	declared, err := p.Deploy()
	if declared == nil {
		return err
	}
	if docs.Settings.Deploy = new(*declared); docs.Secrets == nil {
		return nil
	}
	docs.Secrets.Deploy = p.openVault().secrets.Deploy
	for _, name := range source.Secrets(declared) {
		if _, stored := docs.Secrets.Deploy.Values[name]; !stored {
			return fmt.Errorf("a manifest or a chart names the secret %s, and %s has none of that name; run: osctl secret set %s", name, SecretsFileName, name)
		}
	}
	return nil
}

// SetSecret stores a value for manifests and charts in secrets.age. An empty one removes it.
func (p *Project) SetSecret(name, value string) error {
	return p.editSecrets(func(s *secrets.Secrets) {
		values := map[string]string{}
		maps.Copy(values, s.Deploy.Values)
		if values[name] = value; value == "" {
			delete(values, name)
		}
		// By the clock, an edit of an older copy of the file still comes out above those of a newer one.
		s.Deploy = document.DeploySecrets{Serial: max(s.Deploy.Serial+1, uint64(time.Now().Unix())), Values: values}
	})
}
