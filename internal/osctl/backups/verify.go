package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Backup is one that is whole, and that a node of the cluster whose secrets it holds has made.
type Backup struct {
	*backup.Verified
	Location string
	// Opened is the content of its secrets.age.
	Opened *secrets.Secrets
	key    secrets.Key
	keys   []secrets.Key
	// file is set by Fetch.
	file *os.File
}

// Verify reads a whole backup, and keeps nothing of its snapshot.
func (s Shelf) Verify(ctx context.Context, location string) (*Backup, error) {
	content, location, err := s.open(ctx, location)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }() // It was only read.
	return s.verify(ctx, content, location)
}

// Fetch is Verify for a backup whose snapshot is needed afterwards. Close it.
func (s Shelf) Fetch(ctx context.Context, location string) (*Backup, error) {
	content, location, err := s.open(ctx, location)
	if err != nil {
		return nil, err
	}
	if file, ok := content.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return s.keep(ctx, file, file, location)
		}
	}
	return s.spool(ctx, content, location)
}

// spool keeps a copy that is still encrypted.
func (s Shelf) spool(ctx context.Context, content io.ReadCloser, location string) (*Backup, error) {
	defer func() { _ = content.Close() }() // It was only read.
	file, err := scratch()
	if err != nil {
		return nil, err
	}
	return s.keep(ctx, io.TeeReader(content, file), file, location)
}

// scratch returns a file with no name that a kill could leave behind.
func scratch() (*os.File, error) {
	file, err := os.CreateTemp("", "osctl-backup-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary copy of the backup: %w; set $TMPDIR to a folder with room for it", err)
	}
	return file, nil
}

func (s Shelf) keep(ctx context.Context, content io.Reader, file *os.File, location string) (*Backup, error) {
	b, err := s.verify(ctx, content, location)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	b.file = file
	return b, nil
}

// Close gives up what Fetch kept.
func (b *Backup) Close() { _ = b.file.Close() } // Nothing in it has to last.

// Snapshot writes etcd's snapshot, from a backup that Fetch returned.
func (b *Backup) Snapshot(out io.Writer) error {
	content, err := rewound(b.file)
	if err == nil {
		_, err = backup.Read(content, secrets.Privates(b.keys), out)
	}
	return err
}

func rewound(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// interruptible ends a read with its context, which a file would not heed.
type interruptible struct {
	io.Reader
	ctx context.Context
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func (s Shelf) verify(ctx context.Context, content io.Reader, location string) (b *Backup, err error) {
	s.Progress.Step("backup", "verifying "+location)
	b = &Backup{Location: location}
	if b.keys, err = secrets.LoadKeys(); err != nil {
		return nil, err
	}
	if b.Verified, err = backup.Read(interruptible{content, ctx}, secrets.Privates(b.keys), io.Discard); err == nil {
		err = s.believe(b)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return b, nil
}

// believe goes beyond backup.Read, which takes the backup's word for who may make one.
// Anyone can copy secrets.age into a forgery, but cannot sign with the CA inside it.
func (s Shelf) believe(b *Backup) (err error) {
	if b.Opened, b.key, err = secrets.OpenWithAny(b.Secrets); err != nil {
		return fmt.Errorf("its copy of %s: %w", project.SecretsFileName, err)
	}
	if _, err := identity.VerifyNode(b.Certificate, b.Opened.TrustID, b.Opened.MachineCAs()); err != nil {
		return backup.ErrDamaged
	}
	if s.Project != nil {
		if err := s.Project.Owns(b.Opened); !errors.Is(err, project.ErrNoSecrets) {
			return err
		}
	}
	for _, key := range b.keys {
		if name, role, _ := b.TrustDocument.Person(key.PublicKey()); name == b.Signer && role == config.AccessAdmin {
			return nil
		}
	}
	s.Progress.Step("warning", fmt.Sprintf("nothing at hand proves that the backup is of your cluster: its trust document is signed by %s (%s), not by you",
		b.Signer, b.TrustDocument.People[b.Signer].Key))
	return nil
}
