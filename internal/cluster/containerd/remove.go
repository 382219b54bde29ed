package containerd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/internal/layout"
)

// StoredName returns an image's name or ID as containerd spells it.
func StoredName(name string) (string, error) {
	if digest.Digest(name).Validate() == nil {
		return name, nil
	}
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("%q is no image name; give one that osctl images list prints", name)
	}
	return named.String(), nil
}

// Remove takes a stored name from its image, and the image from the disk if that
// was its last tag. It reports whether there was such a name.
func Remove(ctx context.Context, c *client.Client, name string) (bool, error) {
	if name == layout.SystemImage {
		return false, fmt.Errorf("%s is the node's own image, without which no pod starts, so it stays", name)
	}
	store := c.ImageService()
	all, err := store.List(ctx)
	if err != nil {
		return false, fmt.Errorf("containerd cannot list its images: %w", err)
	}
	at := slices.IndexFunc(all, func(image images.Image) bool { return image.Name == name })
	if at < 0 {
		return false, nil
	}
	// The CRI files an image under its ID and its digest too, which would keep it on the disk.
	target := all[at].Target.Digest
	going := slices.DeleteFunc(all, func(image images.Image) bool { return image.Name == name || image.Target.Digest != target })
	if slices.ContainsFunc(going, func(image images.Image) bool {
		return pinned(image) || digest.Digest(image.Name).Validate() != nil && !strings.Contains(image.Name, "@")
	}) {
		going = nil
	}
	// The end of the lease has the parts collected.
	return true, leased(ctx, c, func(ctx context.Context) error {
		// The name goes last, so that the command can be run again after a failure.
		for _, image := range append(going, images.Image{Name: name}) {
			if err := store.Delete(ctx, image.Name); err != nil && !errdefs.IsNotFound(err) {
				return fmt.Errorf("containerd cannot remove %s: %w", image.Name, err)
			}
		}
		return nil
	})
}
