package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Create writes the files of a new cluster into dir, with the caller as its
// admin, and makes the caller's key if there is none. It never overwrites.
func Create(dir string, c config.Cluster) (*Project, error) {
	clusterFile, secretsFile := filepath.Join(dir, ClusterFileName), filepath.Join(dir, SecretsFileName)
	for _, path := range []string{clusterFile, secretsFile} {
		if _, err := os.Lstat(path); err == nil {
			return nil, existsError(path)
		}
	}
	text, sealed, err := draft(clusterFile, c)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if err := writeNew(secretsFile, sealed); err != nil {
		return nil, err
	}
	if err := writeNew(clusterFile, text); err != nil {
		return nil, errors.Join(err, os.Remove(secretsFile))
	}
	if err := atomicfile.SyncDir(dir); err != nil {
		return nil, err
	}
	return Open(clusterFile)
}

func draft(clusterFile string, c config.Cluster) (text, sealed []byte, err error) {
	key, err := secrets.EnsureKey()
	if err != nil {
		return nil, nil, err
	}
	s, err := secrets.Generate()
	if err != nil {
		return nil, nil, err
	}
	c.APIVersion, c.Kind, c.Trust = config.APIVersion, config.Kind, fillTrust(c.Trust, s, key)
	if len(c.Network.PodCIDR) == 0 && c.Network.CNI == "" {
		c.Network = config.DefaultNetwork()
	}
	if text, err = config.Marshal(&c); err != nil {
		return nil, nil, err
	}
	if _, err := config.Parse(clusterFile, text); err != nil {
		return nil, nil, fmt.Errorf("nothing was written, as the file would be invalid:\n%w", err)
	}
	_, keys := admins(c.Trust)
	sealed, err = s.Seal(keys)
	return text, sealed, err
}

func existsError(path string) error {
	return fmt.Errorf("%s exists already, and is never overwritten; use an empty folder for a new cluster", path)
}

func writeNew(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return existsError(path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
