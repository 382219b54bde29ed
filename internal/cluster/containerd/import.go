package containerd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// The label by which the CRI tells the kubelet never to collect an image.
const (
	pinLabel = "io.cri-containerd.pinned"
	pinValue = "pinned"
)

const (
	// leaseLife is how long the parts of an import that a power cut ended take up room.
	leaseLife      = 6 * time.Hour
	releaseTimeout = time.Minute
	howToSave      = "Make one with `docker save -o FILE NAME:TAG`, or with any tool that writes an OCI archive"
)

// ErrBadArchive marks the errors that only another file can mend.
var ErrBadArchive = errors.New("not a usable image archive")

func pinned(image images.Image) bool { return image.Labels[pinLabel] == pinValue }

// leased keeps what do stores from garbage collection until it returns, and then
// has whatever no image refers to collected.
func leased(ctx context.Context, c *client.Client, do func(context.Context) error) error {
	lease, err := c.LeasesService().Create(ctx, leases.WithRandomID(), leases.WithExpiration(leaseLife))
	if err != nil {
		return err
	}
	err = do(leases.WithLease(ctx, lease.ID))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := c.LeasesService().Delete(ctx, lease, leases.SynchronousDelete); err != nil {
		slog.Warn("cannot release a lease in containerd", "error", err)
	}
	return err
}

// importArchive names the images last, unlike containerd's own import. So a name
// never stands for an image that is not whole, whenever the power fails.
func importArchive(ctx context.Context, c *client.Client, tar io.Reader, allow func(name string) error) (found []images.Image, err error) {
	err = leased(ctx, c, func(ctx context.Context) error {
		index, err := ingest(ctx, c.ContentStore(), tar)
		if err != nil {
			return err
		}
		if found, err = namedImages(index); err != nil {
			return err
		}
		for _, image := range found {
			if err := allow(image.Name); err != nil {
				return err
			}
			if err := unpack(ctx, c, image); err != nil {
				return err
			}
		}
		for _, image := range found {
			if err := record(ctx, c.ImageService(), image); err != nil {
				return err
			}
		}
		return nil
	})
	return found, err
}

// freshWrites gives each write a reference of its own. containerd would use the
// file's name in the tar, and resume there what an import of another tar left.
type freshWrites struct{ content.Store }

func (s freshWrites) Writer(ctx context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	return s.Store.Writer(ctx, append(slices.Clip(opts), content.WithRef("load-"+rand.Text()))...)
}

// watchedReader remembers a failure of the source, to tell it from one of containerd.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// ingest stores the files of the tar, and returns its index.
func ingest(ctx context.Context, store content.Store, tar io.Reader) (index oci.Index, err error) {
	plain, err := compression.DecompressStream(tar)
	if err != nil {
		return index, fmt.Errorf("%w: the file cannot be decompressed (%v). %s", ErrBadArchive, err, howToSave)
	}
	defer func() { _ = plain.Close() }()
	source := &watchedReader{Reader: plain}
	desc, err := archive.ImportIndex(ctx, freshWrites{store}, source)
	switch {
	case ctx.Err() != nil:
		return index, ctx.Err()
	case errors.Is(err, io.ErrUnexpectedEOF):
		return index, fmt.Errorf("%w: the file is cut short, or is no tar. %s", ErrBadArchive, howToSave)
	case err != nil && source.err == nil && strings.HasPrefix(err.Error(), "failed to ingest"):
		return index, fmt.Errorf("containerd cannot store the image: %w", err)
	case err != nil:
		return index, fmt.Errorf("%w: the file is no OCI or Docker image tar (%v). %s", ErrBadArchive, err, howToSave)
	}
	data, err := content.ReadBlob(ctx, store, desc)
	if err != nil {
		return index, err
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return index, fmt.Errorf("%w: its index.json is damaged (%v). %s", ErrBadArchive, err, howToSave)
	}
	return index, nil
}

// imageName returns the name as the CRI spells it, or "" if there is none.
func imageName(annotations map[string]string) string {
	name := annotations[images.AnnotationImageName]
	// OCI's own annotation is a whole name from some tools, and a bare tag from others.
	if ref := annotations[oci.AnnotationRefName]; name == "" && strings.ContainsAny(ref, ":/") {
		name = ref
	}
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return ""
	}
	return named.String()
}

// namedImages returns the images that a pod on this node could ask for.
func namedImages(index oci.Index) ([]images.Image, error) {
	var found []images.Image
	var foreign error
	for _, desc := range index.Manifests {
		name := imageName(desc.Annotations)
		switch {
		case name == "" || slices.ContainsFunc(found, func(image images.Image) bool { return image.Name == name }):
		case desc.Platform != nil && !platforms.Default().Match(*desc.Platform):
			foreign = otherPlatform(name)
		default:
			found = append(found, images.Image{Name: name, Target: desc, Labels: map[string]string{pinLabel: pinValue}})
		}
	}
	if len(found) > 0 {
		return found, nil
	} else if foreign != nil {
		return nil, foreign
	}
	return nil, fmt.Errorf("%w: no image in it has a name, so no pod could ask for it. Save the image by NAME:TAG, not by its ID or a bare tag", ErrBadArchive)
}

func otherPlatform(name string) error {
	return fmt.Errorf("%w: it holds no build of %s for %s. Save the image for that platform", ErrBadArchive, name, platforms.Format(platforms.DefaultSpec()))
}

func unpack(ctx context.Context, c *client.Client, image images.Image) error {
	store, native := c.ContentStore(), platforms.Default()
	if built, err := images.Platforms(ctx, store, image.Target); err == nil && !slices.ContainsFunc(built, native.Match) {
		return otherPlatform(image.Name)
	}
	available, _, _, missing, err := images.Check(ctx, store, image.Target, native)
	if err != nil || !available || len(missing) > 0 {
		return errors.Join(fmt.Errorf("%w: parts of %s are missing or damaged. Save the image again", ErrBadArchive, image.Name), err)
	}
	// These labels are what keeps an image's parts once the lease is gone.
	children := images.LimitManifests(images.FilterPlatforms(images.ChildrenHandler(store), native), native, 1)
	if err := images.Walk(ctx, images.SetChildrenLabels(store, children), image.Target); err != nil {
		return err
	}
	if err := client.NewImage(c, image).Unpack(ctx, snapshotter); err != nil {
		return fmt.Errorf("containerd cannot unpack %s: %w", image.Name, err)
	}
	return nil
}

func record(ctx context.Context, store images.Store, image images.Image) error {
	_, err := store.Create(ctx, image)
	if errdefs.IsAlreadyExists(err) {
		// Dropping the CRI's labels has it file the new content under its ID.
		_, err = store.Update(ctx, image, "target", "labels")
	}
	return err
}
