package oci

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The ways in which an image's content can be wrong.
var (
	ErrDamaged   = errors.New("the image is damaged")
	ErrTruncated = errors.New("the image is truncated")
)

func damaged(how string) error { return fmt.Errorf("%w: %s; copy or build it again", ErrDamaged, how) }

// Options say how to reach a registry.
type Options struct {
	// Registries are the cluster file's. A host that has no login there gets the one in Docker's config.
	Registries document.Registries
	// CacheDir keeps pulled layers, whole or in part. Without it they last
	// until the Image is closed.
	CacheDir string
	// CAFile holds PEM certificates to trust beside the system's.
	CAFile string
	// Mirror, as HOST[:PORT][/PREFIX], is pulled from instead of the
	// reference's registry, which is then never contacted.
	Mirror string
	// Progress, if set, follows a pull or a push, in bytes.
	Progress func(done, total int64)
}

func (o Options) progress(done, total int64) {
	if o.Progress != nil {
		o.Progress(done, total)
	}
}

// Image is an artifact whose content matched its statement when it was opened.
type Image struct {
	Info
	// parts are the root and the UKI.
	parts   []*io.SectionReader
	closers []func() error
}

// IsFile reports whether Open takes source for a file, and not for a reference.
func IsFile(source string) bool {
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		return true
	}
	return strings.HasSuffix(source, ".tar") || strings.HasPrefix(source, ".") || filepath.IsAbs(source)
}

// Open reads an archive, or pulls a reference, and checks all of it.
func Open(ctx context.Context, source string, o Options) (*Image, error) {
	image := &Image{}
	var err error
	if IsFile(source) {
		_, err = image.load(ctx, source)
	} else {
		err = image.pull(ctx, source, o)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", source, err), image.Close())
	}
	return image, nil
}

// Inspect returns what an image says about itself, and reads none of its layers.
func Inspect(ctx context.Context, source string, o Options) (Info, error) {
	info, err := inspect(ctx, source, o)
	if err != nil {
		return Info{}, fmt.Errorf("%s: %w", source, err)
	}
	return info, nil
}

func inspect(ctx context.Context, source string, o Options) (Info, error) {
	if IsFile(source) {
		a, err := openArchive(source)
		if err != nil {
			return Info{}, err
		}
		return a.info, a.file.Close()
	}
	r, info, err := find(ctx, source, o)
	if err == nil {
		r.close()
	}
	return info, err
}

// Data returns the root followed by the UKI, from offset on. Several readers may
// be used at once, until the Image is closed.
func (i *Image) Data(offset int64) (io.ReadCloser, error) {
	if offset < 0 || offset > i.Size() {
		return nil, fmt.Errorf("offset %d is outside the image's %d bytes", offset, i.Size())
	}
	var rest []io.Reader
	for _, part := range i.parts {
		skip := min(offset, part.Size())
		rest = append(rest, io.NewSectionReader(part, skip, part.Size()-skip))
		offset -= skip
	}
	return io.NopCloser(io.MultiReader(rest...)), nil
}

// Close releases the image's files.
func (i *Image) Close() (err error) {
	for ; len(i.closers) > 0; i.closers = i.closers[:len(i.closers)-1] {
		err = errors.Join(err, i.closers[len(i.closers)-1]())
	}
	return err
}

// check compares content with what was signed.
func (l layer) check(ctx context.Context, content io.ReaderAt) error {
	const piece = 8 << 20
	hash := sha256.New()
	for at := int64(0); at < l.Size; at += piece {
		_, err := io.Copy(hash, io.NewSectionReader(content, at, min(piece, l.Size-at)))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	if hex.EncodeToString(hash.Sum(nil)) != l.SHA256 {
		return damaged("its " + l.name + " does not match the signed digest")
	}
	return nil
}
