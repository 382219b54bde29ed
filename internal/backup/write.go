package backup

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// window bounds the memory of both compressing and reading.
const window = 4 << 20

// Write streams a backup to out, for the admins in the node's config. A backup
// that ends in an error never verifies.
func Write(out io.Writer, node *document.Config, c Contents, snapshot io.Reader) error {
	recipients, err := admins(node.Trust)
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(out, recipients...)
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
	if err != nil {
		return err
	}
	w := &writer{tar: tar.NewWriter(compressed), time: c.Manifest.Time}
	c.Manifest.Version = FormatVersion
	manifest, err := json.Marshal(c.Manifest)
	if err != nil {
		return err
	}
	w.addBytes(manifestEntry, manifest)
	w.addBytes(trustEntry, c.Trust)
	w.addBytes(secretsEntry, c.Secrets)
	for _, name := range slices.Sorted(maps.Keys(c.Settings)) {
		w.addBytes(settingsFolder+name+".json", c.Settings[name])
	}
	w.add(snapshotEntry, c.Manifest.SnapshotSize, snapshot)
	last := seal{Sums: w.sums, Certificate: node.Secrets.APICertificate}
	last.Signature = ed25519.Sign(node.Secrets.APIKey, last.signed())
	sealed, err := json.Marshal(last)
	w.addBytes(sealEntry, sealed)
	if err := errors.Join(err, w.err); err != nil {
		return err
	}
	return errors.Join(w.tar.Close(), compressed.Close(), encrypted.Close())
}

func admins(trust document.Trust) (recipients []age.Recipient, err error) {
	for _, name := range slices.Sorted(maps.Keys(trust.People)) {
		// A later release may list kinds of key that this one cannot use.
		if recipient, err := agessh.ParseRecipient(trust.People[name].Key); err == nil && trust.People[name].Role == config.AccessAdmin {
			recipients = append(recipients, recipient)
		}
	}
	if len(recipients) == 0 {
		return nil, errors.New("the trust document has no admin to encrypt to")
	}
	return recipients, nil
}

// writer does nothing after its first error.
type writer struct {
	tar  *tar.Writer
	time time.Time
	sums string
	err  error
}

func (w *writer) addBytes(name string, data []byte) {
	w.add(name, int64(len(data)), bytes.NewReader(data))
}

func (w *writer) add(name string, size int64, content io.Reader) {
	if w.err == nil {
		w.err = w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.time})
	}
	if w.err != nil {
		return
	}
	hash := sha256.New()
	if _, w.err = io.Copy(io.MultiWriter(w.tar, hash), content); w.err == nil {
		// This is what notices content that was too short.
		w.err = w.tar.Flush()
	}
	w.sums += sumLine(hash.Sum(nil), name)
}

func sumLine(sum []byte, name string) string { return fmt.Sprintf("%x  %s\n", sum, name) }
