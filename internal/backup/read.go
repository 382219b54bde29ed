package backup

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// maxSmall bounds all entries but the snapshot, together.
const maxSmall = 256 << 20

// The reasons why Read refuses a backup.
var (
	ErrNotBackup = errors.New("this is not a backup; give a file that osctl backup create or the schedule made")
	ErrWrongKey  = errors.New("the backup is not encrypted to your key; use the key of someone who was an admin when it was made")
	ErrDamaged   = errors.New("the backup is cut short or was altered; use another copy, or an earlier backup")
	ErrVersion   = errors.New("use a newer osctl")
)

// Verified is a backup that was read to its end, and found whole.
type Verified struct {
	Contents
	// TrustDocument is what Trust holds, signed by the admin named Signer.
	TrustDocument document.Trust
	Signer        string
	// Certificate is that of the node that made the backup.
	Certificate *x509.Certificate
	SnapshotSum []byte
}

// Read verifies a whole backup, and copies its snapshot to out on the way. So what
// out got counts only if Read succeeds. Errors of in and out are passed on as they are.
func Read(in io.Reader, keys []ed25519.PrivateKey, out io.Writer) (*Verified, error) {
	source, sink := &watchedReader{Reader: in}, &watchedWriter{Writer: out}
	v, err := read(source, keys, sink)
	switch {
	case err == nil:
		return v, nil
	case source.err != nil || sink.err != nil:
		return nil, errors.Join(source.err, sink.err)
	case errors.Is(err, ErrNotBackup), errors.Is(err, ErrWrongKey), errors.Is(err, ErrVersion):
		return nil, err
	}
	return nil, ErrDamaged
}

func read(in io.Reader, keys []ed25519.PrivateKey, out io.Writer) (*Verified, error) {
	plain, err := decrypt(in, keys)
	if err != nil {
		return nil, err
	}
	unpacked, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return nil, err
	}
	defer unpacked.Close()
	r := reader{tar: tar.NewReader(unpacked), out: out, left: maxSmall}
	r.Settings = map[string]document.Envelope{}
	for r.seal == nil {
		if err := r.next(); errors.Is(err, zstd.ErrMagicMismatch) {
			return nil, ErrNotBackup
		} else if err != nil {
			return nil, err
		}
	}
	// age tells a file that was cut or added to only at its very end.
	if _, err := r.tar.Next(); !errors.Is(err, io.EOF) {
		return nil, ErrDamaged
	}
	if _, err := io.Copy(io.Discard, unpacked); err != nil {
		return nil, err
	}
	return &r.Verified, r.checkSeal()
}

func decrypt(in io.Reader, keys []ed25519.PrivateKey) (io.Reader, error) {
	const magic = "age-encryption.org/v1\n"
	head := make([]byte, len(magic))
	if n, _ := io.ReadFull(in, head); !strings.HasPrefix(magic, string(head[:n])) {
		return nil, ErrNotBackup
	}
	var identities []age.Identity
	for _, key := range keys {
		id, err := agessh.NewEd25519Identity(key)
		if err != nil {
			return nil, err
		}
		identities = append(identities, id)
	}
	plain, err := age.Decrypt(io.MultiReader(bytes.NewReader(head), in), identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, ErrWrongKey
	}
	return plain, err
}

type reader struct {
	Verified
	tar  *tar.Reader
	out  io.Writer
	left int64
	sums string
	seal *seal
}

func (r *reader) next() error {
	header, err := r.tar.Next()
	switch {
	case err != nil:
		return err
	case (r.sums == "") != (header.Name == manifestEntry):
		return ErrNotBackup
	case header.Name == snapshotEntry:
		return r.copySnapshot(header.Size)
	}
	if r.left -= header.Size; r.left < 0 {
		return ErrDamaged
	}
	data, err := io.ReadAll(r.tar)
	if err != nil {
		return err
	}
	if header.Name == sealEntry {
		r.seal = new(seal)
		return json.Unmarshal(data, r.seal)
	}
	sum := sha256.Sum256(data)
	r.sums += sumLine(sum[:], header.Name)
	return r.take(header.Name, data)
}

// take passes over an entry that a later release has added.
func (r *reader) take(name string, data []byte) error {
	switch node, isSettings := strings.CutPrefix(name, settingsFolder); {
	case isSettings:
		r.Settings[strings.TrimSuffix(node, ".json")] = data
	case name == trustEntry:
		r.Trust = data
	case name == secretsEntry:
		r.Secrets = data
	case name == manifestEntry:
		err := json.Unmarshal(data, &r.Manifest)
		if r.Manifest.Version > FormatVersion {
			return fmt.Errorf("the backup has format %d, and this osctl reads up to %d; %w", r.Manifest.Version, FormatVersion, ErrVersion)
		}
		if err == nil && r.Manifest.Version < 1 {
			return ErrDamaged
		}
		return err
	}
	return nil
}

// copySnapshot also checks the hash that etcd put at the end, which covers the way from etcd to the node.
func (r *reader) copySnapshot(size int64) error {
	if size <= sha256.Size || size != r.Manifest.SnapshotSize || r.SnapshotSum != nil {
		return ErrDamaged
	}
	hash := sha256.New()
	both := io.MultiWriter(hash, r.out)
	if _, err := io.CopyN(both, r.tar, size-sha256.Size); err != nil {
		return err
	}
	want := hash.Sum(nil)
	got, err := io.ReadAll(io.TeeReader(r.tar, both))
	if err != nil || !bytes.Equal(got, want) {
		return ErrDamaged
	}
	r.SnapshotSum = hash.Sum(nil)
	r.sums += sumLine(r.SnapshotSum, snapshotEntry)
	return nil
}

func (r *reader) checkSeal() (err error) {
	if r.TrustDocument, r.Signer, err = document.OpenTrust(r.Trust); err != nil {
		return err
	}
	if r.Certificate, err = x509.ParseCertificate(r.seal.Certificate); err != nil {
		return err
	}
	node, err := identity.VerifyNode(r.Certificate, r.Manifest.TrustID, r.TrustDocument.MachineCAs)
	whole := r.SnapshotSum != nil && r.sums == r.seal.Sums && r.TrustDocument.TrustID == r.Manifest.TrustID
	// A worker has a certificate too, and is not to be believed about etcd.
	if err != nil || !whole || !node.Roles.Server() || !ed25519.Verify(node.Key, r.seal.signed(), r.seal.Signature) {
		return ErrDamaged
	}
	return nil
}

// watchedReader and watchedWriter keep a broken connection or a full disk from being blamed on the backup.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // An error that wraps EOF is a broken connection.
		w.err = err
	}
	return n, err
}

type watchedWriter struct {
	io.Writer
	err error
}

func (w *watchedWriter) Write(p []byte) (n int, err error) {
	n, w.err = w.Writer.Write(p)
	return n, w.err
}
