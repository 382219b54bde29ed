package document

import (
	"errors"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// validate refuses content that no cluster file could have produced.
func (c *Config) validate(current *Config) error {
	if c.Trust.Generation == 0 || c.Secrets.Generation == 0 || c.Settings.Generation == 0 || c.Trust.Epoch == 0 {
		return refuse(ErrInvalid, "generations and the epoch start at 1, but one of them is 0; make the documents again with osctl render")
	}
	if c.Trust.Node != "" {
		return refuse(ErrInvalid, "the trust document names node %q, but must be the same for all nodes; make it again with osctl render", c.Trust.Node)
	}
	if c.Trust.Cluster == "" || c.Trust.TrustID == "" {
		return refuse(ErrInvalid, "the trust document does not name its cluster; make it again with osctl render")
	}
	// Settings that a laxer release accepted must not hold up the revocation of a key.
	if current != nil && samePayload(kindSettings, current.Bundle.Settings, c.Bundle.Settings) {
		return nil
	}
	if current != nil && c.Settings.Backup.S3.Bucket != "" && c.Secrets.S3.AccessKey == "" {
		return refuse(ErrSecrets, "backup.s3 names a bucket, and the node has no credentials for it; have an admin run osctl apply-config")
	}
	if host := c.Settings.LacksRegistryPassword(c.Secrets); host != "" {
		return refuse(ErrSecrets, "registry %q has a username, and the node has no password for it; have an admin run osctl apply-config", host)
	}
	if err := c.Settings.validate(); err != nil {
		return refuse(ErrInvalid, "the settings are not valid, so mend the cluster file and apply it again:\n  %s", strings.ReplaceAll(err.Error(), "\n", "\n  "))
	}
	return nil
}

// validate covers the other servers too, as their names and addresses end up in this node's files and flags.
func (s Settings) validate() error {
	if err := config.ValidateNode(s.Node, s.Network, s.Spec); err != nil {
		return err
	}
	for _, server := range s.Servers {
		if err := config.ValidateNode(server.Name, s.Network, config.Node{Address: server.Address, Roles: server.Roles}); err != nil {
			return err
		}
	}
	if err := config.ValidateRegistries(s.Registries, s.Spec); err != nil {
		return err
	}
	return errors.Join(config.ValidateEndpoint(s.Endpoint), config.ValidateBackup(s.Backup), config.ValidateUpkeep(s.Upkeep), config.ValidateAddons(s.Addons, s.Network))
}
