package project

import (
	"fmt"

	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// DiskKey returns the passphrase of a node's encrypted partitions.
func (p *Project) DiskKey(node string) (string, error) {
	s, err := p.Secrets()
	if err != nil {
		return "", err
	}
	if len(s.RecoveryKey) == 0 {
		return "", fmt.Errorf("%s has no recovery key, so its cluster cannot encrypt disks; remove encryption, or start a cluster with osctl init", SecretsFileName)
	}
	return identity.DeriveDiskKey(s.RecoveryKey, node), nil
}
