package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// Create has a node make a backup, and returns where it is. With no node it picks
// one. With no destination the node keeps the backup where the schedule would.
func (s Shelf) Create(ctx context.Context, node, to string) (locations []string, err error) {
	router, err := s.router()
	if err != nil {
		return nil, err
	}
	defer router.Close()
	if node == "" {
		if node, err = s.maker(ctx, router); err != nil {
			return nil, err
		}
	}
	s.Progress.Step(node, "making a backup")
	if to != "" {
		save := s.createFile
		if IsBucket(to) {
			save = s.createInBucket
		}
		location, err := save(ctx, node, to)
		return []string{location}, err
	}
	err = router.Call(ctx, node, func(c *client.Client) error {
		reply, err := recoveryv1.NewRecoveryServiceClient(c.Conn()).Backup(ctx, &recoveryv1.BackupRequest{})
		locations = reply.GetLocations()
		return err
	})
	return locations, reach.Named(node, err)
}

func (s Shelf) createInBucket(ctx context.Context, node, url string) (string, error) {
	store, err := s.store(url)
	if err != nil {
		return "", err
	}
	defer store.Close()
	content, err := s.download(ctx, node, "")
	if err != nil {
		return "", err
	}
	b, err := s.spool(ctx, content, "the new backup")
	if err != nil {
		return "", err
	}
	defer b.Close()
	name := b.Manifest.Stored().Name()
	s.Progress.Step("backup", "uploading to "+store.URL(name))
	whole, err := b.rewound()
	if err == nil {
		err = store.Put(ctx, name, whole, whole.Size())
	}
	return store.URL(name), err
}

// createFile gives the file its name only once it is verified and on the disk.
func (s Shelf) createFile(ctx context.Context, node, to string) (string, error) {
	dir := filepath.Dir(to)
	info, err := os.Stat(to)
	intoFolder := err == nil && info.IsDir()
	if intoFolder {
		dir = to
	} else if err := vacant(to); err != nil {
		return "", err
	}
	draft, err := os.CreateTemp(dir, ".incomplete-backup-")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("cannot write to the folder %s: %w; give another place with --to", dir, cause.Err)
	} else if err != nil {
		return "", err
	}
	defer func() { _, _ = draft.Close(), os.Remove(draft.Name()) }() // What counts was synced.
	content, err := s.download(ctx, node, "")
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }() // It was only read.
	b, err := s.verify(ctx, io.TeeReader(content, draft), "the new backup")
	if err != nil {
		return "", err
	}
	if intoFolder {
		to = filepath.Join(dir, path.Base(b.Manifest.Stored().Name()))
	}
	return to, publish(draft, to)
}

func vacant(file string) error {
	if _, err := os.Lstat(file); err == nil {
		return fmt.Errorf("%s exists already, and is never overwritten; give another name with --to", file)
	}
	return nil
}

func publish(draft *os.File, to string) error {
	if err := draft.Sync(); err != nil {
		return err
	}
	// A link never overwrites, but a memory stick's file system may have none.
	if os.Link(draft.Name(), to) != nil {
		if err := vacant(to); err != nil {
			return err
		}
		if err := os.Rename(draft.Name(), to); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(filepath.Dir(to))
}
