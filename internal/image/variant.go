package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/boot"
)

// Changes say how a test's image differs from the real one. No flag of mkimage
// reaches them, and nothing in an image knows of them.
type Changes struct {
	// Renames move files of the root, from key to value, before Files are added.
	Renames map[string]string
	// Files are added to the root, or replace what is there, with mode 0755.
	Files map[string][]byte
	// KernelArgs go at the end of the command line.
	KernelArgs []string
	// AlterBlocks are data blocks of the root that are inverted after hashing and
	// before signing, so that only dm-verity can notice.
	AlterBlocks []int64
	// PadRoot is a size in bytes to which the root is filled with zeros.
	PadRoot int64
	// Kubernetes, Etcd and Architecture replace what the release claims.
	Kubernetes, Etcd, Architecture string
	// Unsigned leaves the signature out.
	Unsigned bool
}

// Checkout returns the Build from which Variant makes images, in a checkout where
// make build has run. The caller sets Version and Out.
func Checkout(dir string) Build {
	out := filepath.Join(dir, "_out")
	return Build{
		Programs: filepath.Join(out, "build", "bin"),
		Debian:   filepath.Join(out, "build", "debian"),
		Work:     filepath.Join(out, "build", "image"),
		Log:      io.Discard,
		base:     filepath.Join(out, "share", "keelson", rootFolder),
	}
}

// Variant writes an archive of the image that make build made, with b's version
// and these changes, and returns its path. An empty SigningKey means that build's
// key. It writes only to Out, and does nothing if the archive there is current.
func (b Build) Variant(c Changes) (string, error) {
	// This stamp covers the root's content and the builder's code.
	built, stampErr := os.ReadFile(b.stampFile("disk"))
	keyFile, keyErr := os.ReadFile(filepath.Join(b.Work, keyRecordFile))
	if err := errors.Join(stampErr, keyErr); err != nil {
		return "", fmt.Errorf("there is no image to start from; run make build: %w", err)
	}
	b.SigningKey = cmp.Or(b.SigningKey, string(keyFile))
	s, err := b.sources()
	if err != nil {
		return "", err
	}
	r := &s.release
	r.Kubernetes, r.Etcd, r.Architecture = cmp.Or(c.Kubernetes, r.Kubernetes), cmp.Or(c.Etcd, r.Etcd), cmp.Or(c.Architecture, r.Architecture)
	changes, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	archive := filepath.Join(b.Out, b.releaseName()+archiveSuffix)
	stamp := fmt.Appendf(nil, "%s%s\n%x\n", built, artifact.PublicKey(s.key), sha256.Sum256(changes))
	return archive, b.unlessStamped(archive+".stamp", stamp, []string{archive}, func() error {
		return inScratch(archive+".work", func(dir string) error { return b.writeVariant(dir, archive, s, c) })
	})
}

func (b Build) writeVariant(dir, archive string, s sources, c Changes) error {
	files, err := readTree(b.base)
	if err != nil {
		return err
	}
	if err := errors.Join(s.label(files), c.edit(files)); err != nil {
		return err
	}
	folder := filepath.Join(dir, rootFolder)
	if _, err := files.sync(folder); err != nil {
		return err
	}
	p := packed{erofs: filepath.Join(dir, erofsFile)}
	if p.root, err = packRoot(p.erofs, folder); err != nil {
		return err
	}
	if err := c.damage(p); err != nil {
		return err
	}
	if p.uki, err = b.writeUKI(dir, s, p.root, c.KernelArgs); err != nil {
		return err
	}
	envelope, err := s.sign(p)
	if err == nil && c.Unsigned {
		envelope, err = withoutSignatures(envelope)
	}
	if err != nil {
		return err
	}
	return replace(archive, func(tmp string) error { return oci.Write(tmp, envelope, p.erofs, p.uki) })
}

// readTree describes a folder that tree.sync wrote.
func readTree(dir string) (tree, error) {
	t := tree{}
	return t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		e := entry{mode: info.Mode()}
		switch file := filepath.Join(dir, name); {
		case e.mode.IsRegular():
			e.source = file
		case e.mode.Type() == fs.ModeSymlink:
			e.target, err = os.Readlink(file)
		}
		t.add(name, e)
		return err
	})
}

func (c Changes) edit(t tree) error {
	moved := tree{}
	for from, to := range c.Renames {
		from = strings.TrimPrefix(path.Clean(from), "/")
		e, ok := t[from]
		if !ok || e.mode.IsDir() {
			return fmt.Errorf("the root has no file /%s to rename", from)
		}
		moved[to] = e
		delete(t, from)
	}
	for name, e := range moved {
		t.add(name, e)
	}
	for name, data := range c.Files {
		t.add(name, entry{mode: 0o755, data: data})
	}
	return nil
}

func (c Changes) damage(p packed) (err error) {
	f, err := os.OpenFile(p.erofs, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	block := make([]byte, boot.BlockSize)
	for _, n := range c.AlterBlocks {
		if n < 0 || n >= int64(p.root.Blocks) {
			return fmt.Errorf("the root has %d blocks, so none has the number %d", p.root.Blocks, n)
		}
		if _, err := f.ReadAt(block, n*boot.BlockSize); err != nil {
			return err
		}
		for i := range block {
			block[i] ^= 0xff
		}
		if _, err := f.WriteAt(block, n*boot.BlockSize); err != nil {
			return err
		}
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return f.Truncate(max(size, c.PadRoot))
}

func withoutSignatures(envelope []byte) ([]byte, error) {
	var e dsse.Envelope
	if err := json.Unmarshal(envelope, &e); err != nil {
		return nil, err
	}
	e.Signatures = []dsse.Signature{}
	return json.Marshal(e)
}
