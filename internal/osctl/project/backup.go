package project

import (
	"fmt"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// SetS3Credentials stores them in secrets.age. Zero ones remove them.
func (p *Project) SetS3Credentials(credentials document.S3Credentials) error {
	return p.editSecrets(func(s *secrets.Secrets) { s.S3 = credentials })
}

// DropRestoredKeys is for when no Secret needs an old backup's keys any more.
func (p *Project) DropRestoredKeys() error {
	return p.editSecrets(func(s *secrets.Secrets) { s.RestoredKeys = nil })
}

// addBackupSecrets gives an etcd node what it needs to make backups.
func (p *Project) addBackupSecrets(doc *document.Secrets, backup config.Backup) (err error) {
	v := p.openVault()
	if backup.S3.Bucket != "" {
		if doc.S3 = v.secrets.S3; doc.S3.AccessKey == "" {
			return fmt.Errorf("backup.s3 names a bucket, and %s has no credentials for it; run: osctl backup credentials", SecretsFileName)
		}
	}
	doc.Sealed, err = secrets.Unarmor(v.sealed)
	return err
}
