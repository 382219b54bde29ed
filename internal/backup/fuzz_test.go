package backup_test

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// FuzzManifest starts behind the encryption and the compression, which no mutation
// would get through. With whole set, data is the archive. Otherwise it is the
// manifest, in an archive that a node has sealed.
func FuzzManifest(f *testing.F) {
	cfg := node(machineCA, config.RoleEtcd)
	sum := sha256.Sum256([]byte("etcd"))
	db := append([]byte("etcd"), sum[:]...)
	genuine := contents(cfg, len(db))
	manifest := must(json.Marshal(genuine.Manifest))
	pack := packer()
	if err := read(pack(archive(cfg, genuine.Trust, manifest, db)), admin); err != nil {
		f.Fatalf("the seed does not verify: %v", err)
	}
	f.Add(false, manifest)
	f.Add(false, []byte(`{"version":2,"snapshotSize":-1,"time":"2026-01-01T00:00:00Z","generations":{"n1":1}}`))
	f.Add(false, bytes.Replace(manifest, []byte(`"version":1`), []byte(`"version":0`), 1))
	f.Add(true, archive(cfg, genuine.Trust, manifest, db))
	f.Fuzz(func(t *testing.T, whole bool, data []byte) {
		if !whole {
			data = archive(cfg, genuine.Trust, data, db)
		}
		var out bytes.Buffer
		got, err := backup.Read(bytes.NewReader(pack(data)), []ed25519.PrivateKey{admin}, &out)
		switch {
		case errors.Is(err, backup.ErrDamaged), errors.Is(err, backup.ErrNotBackup), errors.Is(err, backup.ErrVersion):
		case err != nil:
			t.Fatalf("not one of the reasons for a refusal: %v", err)
		case !bytes.Equal(out.Bytes(), db) || got.Manifest.SnapshotSize != int64(len(db)):
			t.Fatalf("verified another snapshot, %q, as %+v", out.Bytes(), got.Manifest)
		case got.Manifest.TrustID != cfg.Trust.TrustID || got.Manifest.Version != backup.FormatVersion:
			t.Fatalf("verified the manifest %+v", got.Manifest)
		case whole && !bytes.Equal(must(json.Marshal(got.Manifest)), manifest):
			t.Fatalf("verified a manifest that no node sealed: %+v", got.Manifest)
		}
	})
}

func packer() func(plain []byte) []byte {
	recipient, compressor := must(agessh.ParseRecipient(public(admin))), must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)))
	return func(plain []byte) []byte {
		return must(io.ReadAll(must(age.EncryptReader(bytes.NewReader(compressor.EncodeAll(plain, nil)), recipient))))
	}
}

// archive follows the format as docs/backups.md gives it.
func archive(cfg *document.Config, trust, manifest, db []byte) []byte {
	var out bytes.Buffer
	var sums string
	w := tar.NewWriter(&out)
	add := func(name string, data []byte) {
		must(0, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))}))
		must(w.Write(data))
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(data), name)
	}
	add("manifest.json", manifest)
	add("trust.json", trust)
	add("etcd.db", db)
	add("checksums.json", must(json.Marshal(struct {
		Sums        string `json:"sums"`
		Certificate []byte `json:"certificate"`
		Signature   []byte `json:"signature"`
	}{sums, cfg.Secrets.APICertificate, ed25519.Sign(cfg.Secrets.APIKey, slices.Concat([]byte("keelson backup v1\n"), []byte(sums)))})))
	must(0, w.Close())
	return out.Bytes()
}
