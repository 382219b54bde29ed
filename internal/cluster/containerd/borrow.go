package containerd

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// Dial returns a client for the part of a containerd that the CRI sees, or ErrNotRunning.
func Dial(socket string) (*client.Client, error) {
	conn, err := connect(socket)
	return conn.Client, err
}

// Borrow unpacks the one image of an OCI or Docker tar, and gives it no name. So
// it lasts only as long as the lease in ctx. A fault of the tar wraps ErrBadArchive.
func Borrow(ctx context.Context, c *client.Client, tar io.Reader) (client.Image, error) {
	index, err := ingest(ctx, c.ContentStore(), tar)
	if err != nil {
		return nil, err
	}
	var found []oci.Descriptor
	for _, desc := range index.Manifests {
		native := desc.Platform == nil || platforms.Default().Match(*desc.Platform)
		// An image is listed once for each of its tags.
		if native && !slices.ContainsFunc(found, func(other oci.Descriptor) bool { return other.Digest == desc.Digest }) {
			found = append(found, desc)
		}
	}
	if len(found) == 0 {
		return nil, otherPlatform("an image")
	} else if len(found) > 1 {
		return nil, fmt.Errorf("%w: it holds %d images. Save only the one to run", ErrBadArchive, len(found))
	}
	image := images.Image{Name: "the image", Target: found[0]}
	return client.NewImage(c, image), unpack(ctx, c, image)
}
