package flannel

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
)

const wireguardKeySize = 32

// ensureKey leaves a wireguard private key in the file. Flannel would make one
// itself, but not atomically, and then never start again after an ill-timed
// power cut. Peers learn a new key from the Node, so replacing one is safe.
func ensureKey(path string) error {
	stored, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if key, err := base64.StdEncoding.DecodeString(string(stored)); err == nil && len(key) == wireguardKeySize {
		return nil
	}
	key := make([]byte, wireguardKeySize)
	if _, err := rand.Read(key); err != nil {
		return err
	}
	return writeFile(path, base64.StdEncoding.AppendEncode(nil, key), 0o600)
}
