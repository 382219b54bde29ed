package backup_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func public(key ed25519.PrivateKey) string {
	return identity.FormatPublicKey(ed25519.PublicKey(key[ed25519.SeedSize:]))
}

var admin, signer, machineCA = newKey(1), newKey(2), newKey(3)

func node(ca ed25519.PrivateKey, role config.Role) *document.Config {
	cfg := &document.Config{Trust: document.Trust{
		Header: document.Header{Version: document.FormatVersion, Cluster: "lab", TrustID: "id", Generation: 1}, Epoch: 1, MachineCAs: []string{public(machineCA)},
		People: map[string]config.Person{"ada": {Role: config.AccessAdmin, Key: public(admin)}, "ci": {Role: config.AccessSigner, Key: public(signer)}},
	}}
	var err error
	cfg.Secrets.APIKey, cfg.Secrets.APICertificate, err = identity.IssueNode(ca, "id", "n1", config.Roles{role})
	return must(cfg, err)
}

func contents(cfg *document.Config, size int) backup.Contents {
	return backup.Contents{
		Manifest: backup.Manifest{Version: backup.FormatVersion, Cluster: "lab", TrustID: "id", ClusterID: "c1", Node: "n1", SnapshotSize: int64(size)},
		Trust:    must(document.Sign(cfg.Trust, admin)), Secrets: []byte("sealed"), Settings: map[string]document.Envelope{"n1": []byte("{}")},
	}
}

// snapshot ends in its hash, as etcd's do.
func snapshot(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func write(cfg *document.Config, db []byte) []byte {
	var file bytes.Buffer
	err := backup.Write(&file, cfg, contents(cfg, len(db)), bytes.NewReader(db))
	return must(file.Bytes(), err)
}

func read(file []byte, keys ...ed25519.PrivateKey) error {
	_, err := backup.Read(bytes.NewReader(file), keys, io.Discard)
	return err
}

func TestABackupReadsBack(t *testing.T) {
	cfg, db := node(machineCA, config.RoleEtcd), snapshot(200_000)
	var out bytes.Buffer
	got := must(backup.Read(bytes.NewReader(write(cfg, db)), []ed25519.PrivateKey{signer, admin}, &out))
	if sum := sha256.Sum256(db); !bytes.Equal(out.Bytes(), db) || !bytes.Equal(got.SnapshotSum, sum[:]) {
		t.Error("the snapshot came back changed")
	}
	if want := contents(cfg, len(db)); !reflect.DeepEqual(got.Contents, want) || got.Signer != "ada" {
		t.Errorf("got %+v from %s, want %+v", got.Contents, got.Signer, want)
	}
}

func TestNoChangeToTheFileGoesUnnoticed(t *testing.T) {
	whole := write(node(machineCA, config.RoleEtcd), snapshot(150_000))
	rapid.Check(t, func(t *rapid.T) {
		file, at := slices.Clone(whole), rapid.IntRange(0, len(whole)-1).Draw(t, "at")
		if rapid.Bool().Draw(t, "from the end") {
			at = len(whole) - 1 - at
		}
		switch rapid.SampledFrom([]string{"cut", "flip", "add", "append"}).Draw(t, "change") {
		case "cut":
			file = file[:at]
		case "flip":
			file[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		case "add":
			file = slices.Insert(file, at, 0)
		case "append":
			file = append(file, 0)
		}
		// A change in the header may make it look like another kind of file, or like one for another key.
		if err := read(file, admin); !errors.Is(err, backup.ErrDamaged) && (err == nil || at > 200) {
			t.Fatalf("got %v", err)
		}
	})
}

// repack is what anyone can do who has an admin's public key, and the content.
func repack(file []byte, old, now string) []byte {
	packed := must(io.ReadAll(must(age.Decrypt(bytes.NewReader(file), must(agessh.NewEd25519Identity(admin))))))
	plain := must(must(zstd.NewReader(nil)).DecodeAll(packed, nil))
	var out bytes.Buffer
	sealed := must(age.Encrypt(&out, must(agessh.ParseRecipient(public(admin)))))
	must(sealed.Write(must(zstd.NewWriter(nil)).EncodeAll(bytes.Replace(plain, []byte(old), []byte(now), 1), nil)))
	must(0, sealed.Close())
	return out.Bytes()
}

func TestReadRefuses(t *testing.T) {
	cfg, db := node(machineCA, config.RoleEtcd), snapshot(100)
	good := write(cfg, db)
	for name, test := range map[string]struct {
		file []byte
		key  ed25519.PrivateKey
		want error
	}{
		"nothing, repacked":      {repack(good, "sealed", "sealed"), admin, nil},
		"a signer's key":         {good, signer, backup.ErrWrongKey},
		"another kind of file":   {[]byte("apiVersion: keelson/v1\n"), admin, backup.ErrNotBackup},
		"an entry replaced":      {repack(good, "sealed", "forged"), admin, backup.ErrDamaged},
		"a later format":         {repack(good, `{"version":1`, `{"version":2`), admin, backup.ErrVersion},
		"a worker's":             {write(node(machineCA, config.RoleWorker), db), admin, backup.ErrDamaged},
		"a stranger's":           {write(node(signer, config.RoleEtcd), db), admin, backup.ErrDamaged},
		"a snapshot's wrong sum": {write(cfg, append([]byte{0}, db...)), admin, backup.ErrDamaged},
	} {
		if err := read(test.file, test.key); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestABrokenConnectionIsNotBlamedOnTheBackup(t *testing.T) {
	file, broken := write(node(machineCA, config.RoleEtcd), snapshot(200_000)), errors.New("broken")
	in := io.MultiReader(bytes.NewReader(file[:100_000]), iotest.ErrReader(broken))
	if _, err := backup.Read(in, []ed25519.PrivateKey{admin}, io.Discard); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestASnapshotThatBreaksOffMakesNoBackup(t *testing.T) {
	cfg := node(machineCA, config.RoleEtcd)
	var file bytes.Buffer
	if err := backup.Write(&file, cfg, contents(cfg, 1000), strings.NewReader("short")); err == nil || read(file.Bytes(), admin) == nil {
		t.Errorf("got %v, and %d bytes", err, file.Len())
	}
}

// heapAfter notes the memory in use once it has got so many bytes.
type heapAfter struct {
	left  int
	stats runtime.MemStats
}

func (h *heapAfter) Write(p []byte) (int, error) {
	if h.left -= len(p); h.left <= 0 && h.stats.HeapAlloc == 0 {
		runtime.GC()
		runtime.ReadMemStats(&h.stats)
	}
	return len(p), nil
}

func TestMemoryDoesNotGrowWithTheSnapshot(t *testing.T) {
	cfg, db := node(machineCA, config.RoleEtcd), snapshot(48<<20)
	in, out := io.Pipe()
	go func() { out.CloseWithError(backup.Write(out, cfg, contents(cfg, len(db)), bytes.NewReader(db))) }()
	early, late := &heapAfter{left: 12 << 20}, &heapAfter{left: 44 << 20}
	must(backup.Read(in, []ed25519.PrivateKey{admin}, io.MultiWriter(early, late)))
	if from, to := early.stats.HeapAlloc>>20, late.stats.HeapAlloc>>20; to == 0 || to > from+4 {
		t.Errorf("over 32 MiB of data the heap goes from %d to %d MiB", from, to)
	}
}
