package project

import (
	"fmt"
	"maps"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// SetRegistryPassword stores a host's password in secrets.age. An empty one removes it.
func (p *Project) SetRegistryPassword(host, password string) error {
	return p.editSecrets(func(s *secrets.Secrets) {
		passwords := map[string]string{}
		maps.Copy(passwords, s.RegistryPasswords)
		if passwords[host] = password; password == "" {
			delete(passwords, host)
		}
		if s.RegistryPasswords = passwords; len(passwords) == 0 {
			s.RegistryPasswords = nil
		}
	})
}

// Registries returns the file's registries, with their passwords if this person can open secrets.age.
func (p *Project) Registries() document.Registries {
	r := document.Registries{Hosts: p.Cluster.Registries}
	if r.Lacking() == "" {
		return r
	}
	if s, err := p.Secrets(); err == nil {
		r.Passwords = s.RegistryPasswords
	}
	return r
}

// registryPasswords returns those of the stored passwords that a node is to have.
func registryPasswords(settings *document.Settings, stored map[string]string) (map[string]string, error) {
	if host := settings.LacksRegistryPassword(document.Secrets{RegistryPasswords: stored}); host != "" {
		return nil, fmt.Errorf("registry %s has a username, and %s has no password for it; run: osctl registry-password %[1]s", host, SecretsFileName)
	}
	passwords := maps.Clone(stored)
	maps.DeleteFunc(passwords, func(host, _ string) bool {
		return settings.Registries[host].Username == "" || !settings.Spec.Roles.Kubelet()
	})
	if len(passwords) == 0 {
		return nil, nil
	}
	return passwords, nil
}
