package containerd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/internal/layout"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// Load imports the images of an OCI or Docker tar, which may be compressed, and
// pins them. When it returns they are unpacked and on disk. A fault of the tar
// wraps ErrBadArchive.
func Load(ctx context.Context, tar io.Reader) ([]*machinev1.Image, error) {
	conn, err := connect(Socket)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	return load(ctx, conn.Client, tar)
}

func load(ctx context.Context, c *client.Client, tar io.Reader) ([]*machinev1.Image, error) {
	loaded, err := importArchive(ctx, c, tar, func(name string) error {
		if name == layout.SystemImage {
			return fmt.Errorf("%w: the name %s belongs to the node's own image. Tag the image otherwise, and save it again", ErrBadArchive, name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return describe(ctx, c, loaded), nil
}

// List returns the node's images, by name.
func List(ctx context.Context) ([]*machinev1.Image, error) {
	conn, err := connect(Socket)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	return list(ctx, conn.Client)
}

func list(ctx context.Context, c *client.Client) ([]*machinev1.Image, error) {
	all, err := c.ImageService().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("containerd cannot list its images: %w", err)
	}
	// The CRI files every image under its ID too, which is news only if it has no name.
	isID := func(image images.Image) bool { return digest.Digest(image.Name).Validate() == nil }
	named := map[digest.Digest]bool{}
	for _, image := range all {
		named[image.Target.Digest] = named[image.Target.Digest] || !isID(image)
	}
	return describe(ctx, c, slices.DeleteFunc(all, func(image images.Image) bool { return isID(image) && named[image.Target.Digest] })), nil
}

func describe(ctx context.Context, c *client.Client, all []images.Image) []*machinev1.Image {
	described := make([]*machinev1.Image, len(all))
	for i, image := range all {
		// An image that lacks a part has no size, and should still be listed.
		size, _ := image.Size(ctx, c.ContentStore(), platforms.Default())
		described[i] = &machinev1.Image{Name: image.Name, Digest: image.Target.Digest.String(), Size: size, Pinned: pinned(image)}
	}
	slices.SortFunc(described, func(a, b *machinev1.Image) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return described
}
