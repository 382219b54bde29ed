package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	cachePrefix = "sha256-"
	// cacheLife is how long a layer is kept after its last use.
	cacheLife = 30 * 24 * time.Hour

	// A transfer goes on for as long as it gains bytes. It is given up after
	// this many attempts in a row that gain none, each with a longer pause.
	maxFruitless = 4
	firstPause   = 250 * time.Millisecond
)

// pull fills in the image from a registry, by way of the cache.
func (i *Image) pull(ctx context.Context, source string, o Options) error {
	r, info, err := find(ctx, source, o)
	if err != nil {
		return err
	}
	defer r.close()
	i.Info = info
	dir := o.CacheDir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "keelson-image-"); err != nil {
			return err
		}
		i.closers = append(i.closers, func() error { return os.RemoveAll(dir) })
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var before int64
	for _, l := range layers(i.Statement) {
		d := download{registry: r, layer: l, progress: func(have int64) { o.progress(before+have, i.Size()) }}
		if err := d.into(ctx, filepath.Join(dir, cachePrefix+l.SHA256)); err != nil {
			return err
		}
		i.parts, i.closers = append(i.parts, io.NewSectionReader(d.file, 0, l.Size)), append(i.closers, d.file.Close)
		before += l.Size
	}
	prune(dir)
	return nil
}

// prune removes old layers. What it cannot remove does no harm to this pull.
func prune(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasPrefix(e.Name(), cachePrefix) && time.Since(info.ModTime()) > cacheLife {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// download brings one layer into a file of the cache. The file's length says how
// far it got, and its content is checked on every use. Two pulls at once need no
// lock, since they write the same bytes at the same offsets.
type download struct {
	registry *registry
	layer    layer
	progress func(have int64)

	file *os.File
	have int64
}

// into leaves d.file open, complete and checked.
func (d *download) into(ctx context.Context, name string) error {
	resumed, err := d.complete(ctx, name)
	if resumed && errors.Is(err, ErrDamaged) {
		// The fault may have been in the cache, and that copy is now gone.
		_, err = d.complete(ctx, name)
	}
	return err
}

func (d *download) complete(ctx context.Context, name string) (resumed bool, err error) {
	if d.file, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return false, err
	}
	if d.have, err = d.file.Seek(0, io.SeekEnd); err == nil {
		d.have, resumed = min(d.have, d.layer.Size), d.have > 0
		err = d.fill(ctx)
	}
	if err == nil {
		err = d.layer.check(ctx, d.file)
	}
	if err == nil {
		err = os.Chtimes(name, time.Time{}, time.Now())
	}
	if err != nil {
		err = errors.Join(err, d.file.Close())
	}
	if errors.Is(err, ErrDamaged) {
		err = errors.Join(err, os.RemoveAll(name))
	}
	return resumed, err
}

func (d *download) fill(ctx context.Context) error {
	d.progress(d.have)
	for fruitless := 0; d.have < d.layer.Size; {
		before := d.have
		err := d.attempt(ctx)
		if _, local := errors.AsType[*fs.PathError](err); local {
			return fmt.Errorf("keep the image in the cache: %w", err)
		}
		if code := status(err); code/100 == 4 && code != http.StatusTooManyRequests {
			return d.registry.explain(err)
		}
		if d.have > before {
			fruitless = 0
			continue
		}
		if fruitless++; fruitless == maxFruitless {
			return fmt.Errorf("the pull stopped at byte %d of the %s's %d; run the command again to go on from there: %w", d.have, d.layer.name, d.layer.Size, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(firstPause << (fruitless - 1)):
		}
	}
	return nil
}

// attempt makes one request, and fails unless that completes the layer.
func (d *download) attempt(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("the registry sent nothing for %s", patience)) })
	defer silence.Stop()

	response, err := d.registry.get(ctx, d.layer.digest(), d.have, d.layer.Size)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	at := d.have
	if response.StatusCode == http.StatusOK {
		at = 0
	}
	buf := make([]byte, 256<<10)
	for at < d.layer.Size {
		n, readErr := response.Body.Read(buf[:min(int64(len(buf)), d.layer.Size-at)])
		silence.Reset(patience)
		if _, err := d.file.WriteAt(buf[:n], at); err != nil {
			return err
		}
		at += int64(n)
		d.have = max(d.have, at)
		d.progress(d.have)
		if readErr != nil && at < d.layer.Size {
			return readErr
		}
	}
	return nil
}
