package project

import (
	"fmt"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// SetProxyPassword stores the password in secrets.age. An empty one removes it.
func (p *Project) SetProxyPassword(password string) error {
	return p.editSecrets(func(s *secrets.Secrets) { s.ProxyPassword = password })
}

// proxyPassword returns the stored password, if the node is to have it.
func proxyPassword(node string, proxy config.Proxy, stored string) (string, error) {
	switch {
	case proxy.User() == "":
		return "", nil
	case stored == "":
		return "", fmt.Errorf("proxy.url of node %s names a user, and %s has no password for it; run: osctl proxy-password", node, SecretsFileName)
	}
	return stored, nil
}
