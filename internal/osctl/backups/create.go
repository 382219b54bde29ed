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
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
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
		location, err := s.save(ctx, to, "the new backup", func() (io.ReadCloser, string, error) { return s.downloadNew(ctx, router, node) })
		return []string{location}, err
	}
	err = router.Call(ctx, node, func(c *client.Client) error {
		reply, err := recoveryv1.NewRecoveryServiceClient(c.Conn()).Backup(ctx, &recoveryv1.BackupRequest{})
		locations = reply.GetLocations()
		return err
	})
	return locations, reach.Named(node, err)
}

// downloadNew also returns the name for a backup that cannot be opened, and so cannot tell its own.
func (s Shelf) downloadNew(ctx context.Context, router *reach.Router, node string) (io.ReadCloser, string, error) {
	stored := backup.Stored{Time: time.Now(), Node: node}
	err := router.Call(ctx, node, func(c *client.Client) error {
		status, err := c.Status(ctx, &machinev1.StatusRequest{})
		stored.ClusterID = status.GetClusterId()
		return err
	})
	if err != nil {
		return nil, "", reach.Named(node, err)
	}
	content, err := s.download(ctx, node, "")
	return content, stored.Name(), err
}

// Copy puts a backup that exists in a file, a folder or a bucket, and returns where it is.
func (s Shelf) Copy(ctx context.Context, location, to string) (string, error) {
	return s.save(ctx, to, location, func() (io.ReadCloser, string, error) {
		content, location, err := s.open(ctx, location)
		folder, file := path.Split(strings.ReplaceAll(location, ":", "/"))
		return content, path.Base(folder) + "/" + file, err
	})
}

// A source returns a backup's bytes, and the name that it seems to be filed under.
type source func() (io.ReadCloser, string, error)

func (s Shelf) save(ctx context.Context, to, what string, from source) (string, error) {
	take := func(draft io.Writer) (name string, err error) {
		content, name, err := from()
		if err != nil {
			return "", err
		}
		defer func() { _ = content.Close() }() // It was only read.
		if s.keepsSealed() {
			s.Progress.Step("backup", "copying "+what+", which only an admin can verify")
			_, err = io.Copy(draft, interruptible{content, ctx})
			return name, err
		}
		b, err := s.verify(ctx, io.TeeReader(content, draft), what)
		if err != nil {
			return "", err
		}
		return b.Manifest.Stored().Name(), nil
	}
	if IsBucket(to) {
		return s.saveInBucket(ctx, to, take)
	}
	return saveFile(to, take)
}

// keepsSealed reports whether the person's role is one that backups are not encrypted to.
func (s Shelf) keepsSealed() bool {
	if s.Project == nil {
		return false
	}
	_, role, err := s.Project.Person()
	return err == nil && role != config.AccessAdmin
}

func (s Shelf) saveInBucket(ctx context.Context, url string, take func(io.Writer) (string, error)) (string, error) {
	store, err := s.store(url)
	if err != nil {
		return "", err
	}
	defer store.Close()
	draft, err := scratch()
	if err != nil {
		return "", err
	}
	defer func() { _ = draft.Close() }() // Nothing in it has to last.
	name, err := take(draft)
	if err != nil {
		return "", err
	}
	if _, named := backup.ParseName(name, 0); !named {
		return "", fmt.Errorf("%q is not what a backup is filed under, and only an admin can open it to find out; copy it from a location in: osctl backup list", name)
	}
	s.Progress.Step("backup", "uploading to "+store.URL(name))
	whole, err := rewound(draft)
	if err == nil {
		err = store.Put(ctx, name, whole, whole.Size())
	}
	return store.URL(name), err
}

// saveFile gives the file its name only once it is whole and on the disk.
func saveFile(to string, take func(io.Writer) (string, error)) (string, error) {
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
	name, err := take(draft)
	if err != nil {
		return "", err
	}
	if intoFolder {
		to = filepath.Join(dir, path.Base(name))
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
