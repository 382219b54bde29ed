package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
)

// Push checks an archive and uploads it. Layers that the registry has are not
// sent again, and the tag moves last. o.Mirror and o.Registries are for pulls, and are ignored.
func Push(ctx context.Context, file, ref string, o Options) (err error) {
	image := &Image{}
	defer func() { err = errors.Join(err, image.Close()) }()
	manifest, err := image.load(ctx, file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	to, err := routes(ref, Options{})
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	r, err := connect(ctx, to[0], o, pushing)
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	defer r.close()
	if err := r.push(ctx, image, manifest, o); err != nil {
		return fmt.Errorf("%s: %w", ref, r.explain(err))
	}
	return nil
}

func (r *registry) push(ctx context.Context, image *Image, manifest []byte, o Options) error {
	// The HTTP client reads a body from a goroutine of its own.
	var mu sync.Mutex
	report := func(done int64) {
		mu.Lock()
		defer mu.Unlock()
		o.progress(done, image.Size())
	}
	var before int64
	for n, l := range layers(image.Statement) {
		start := before
		if err := r.upload(ctx, upload{image.parts[n], l.Size, l.digest(), l.mediaType, func(sent int64) { report(start + sent) }}); err != nil {
			return err
		}
		before += l.Size
		report(before)
	}
	config := describe(configType, image.Envelope)
	if err := r.upload(ctx, upload{bytes.NewReader(image.Envelope), config.Size, config.Digest, configType, func(int64) {}}); err != nil {
		return err
	}
	return remote.Put(r.ref, rawManifest(manifest), r.options(ctx)...)
}

func (r *registry) upload(ctx context.Context, u upload) error {
	l, err := partial.CompressedToLayer(u)
	if err != nil {
		return err
	}
	return remote.WriteLayer(r.ref.Context(), l, r.options(ctx)...)
}

// upload is a blob that the library sends as it is.
type upload struct {
	content   io.ReaderAt
	size      int64
	digest    digest.Digest
	mediaType string
	progress  func(sent int64)
}

func (u upload) Digest() (v1.Hash, error)            { return v1.NewHash(u.digest.String()) }
func (u upload) Size() (int64, error)                { return u.size, nil }
func (u upload) MediaType() (types.MediaType, error) { return types.MediaType(u.mediaType), nil }
func (u upload) Compressed() (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(u, 0, u.size)), nil
}

func (u upload) ReadAt(p []byte, offset int64) (int, error) {
	u.progress(offset)
	return u.content.ReadAt(p, offset)
}

// rawManifest keeps its bytes, so that the digest in a registry is the archive's.
type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)        { return m, nil }
func (m rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
