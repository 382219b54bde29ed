package containerd

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"path/filepath"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
)

// ensureSystemImage makes containerd's copy of the system image equal the one in
// the root. No pod starts without it and nothing could pull it, so it is compared
// in full, which is cheap at under a megabyte.
func ensureSystemImage(ctx context.Context, c *client.Client, file string) (digest.Digest, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	want, blobs, err := readLayout(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	whole, err := dropDamaged(ctx, c, blobs)
	if err != nil {
		return "", err
	}
	if !whole || !present(ctx, c, want) {
		if _, err := importArchive(ctx, c, bytes.NewReader(data), func(string) error { return nil }); err != nil {
			return "", err
		}
		slog.Info("imported the system image", "digest", want.Target.Digest)
	}
	return want.Target.Digest, mendFiles(ctx, c, want)
}

// eachFile visits the regular files of a tar.
func eachFile(archive io.Reader, visit func(header *tar.Header, data []byte) error) error {
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		data, err := io.ReadAll(files)
		if err != nil {
			return err
		}
		if err := visit(header, data); err != nil {
			return err
		}
	}
}

// readLayout finds the system image, and all blobs, in an OCI archive.
func readLayout(archive []byte) (image images.Image, blobs []oci.Descriptor, err error) {
	var index oci.Index
	err = eachFile(bytes.NewReader(archive), func(header *tar.Header, data []byte) error {
		name := path.Clean(header.Name)
		if name == oci.ImageIndexFile {
			return json.Unmarshal(data, &index)
		}
		if path.Dir(name) == "blobs/sha256" {
			blobs = append(blobs, oci.Descriptor{Digest: digest.NewDigestFromEncoded(digest.SHA256, path.Base(name)), Size: header.Size})
		}
		return nil
	})
	if err != nil {
		return image, nil, err
	}
	for _, desc := range index.Manifests {
		if imageName(desc.Annotations) == layout.SystemImage {
			return images.Image{Name: layout.SystemImage, Target: desc}, blobs, nil
		}
	}
	return image, nil, fmt.Errorf("it holds no image named %s", layout.SystemImage)
}

// dropDamaged reports whether all the blobs are stored as they should be. It
// removes those that are not, because an import keeps any blob that it finds.
func dropDamaged(ctx context.Context, c *client.Client, blobs []oci.Descriptor) (whole bool, err error) {
	store := c.ContentStore()
	whole = true
	for _, blob := range blobs {
		if _, err := store.Info(ctx, blob.Digest); errdefs.IsNotFound(err) {
			whole = false
			continue
		} else if err != nil {
			return false, err
		}
		if data, err := content.ReadBlob(ctx, store, blob); err == nil && digest.FromBytes(data) == blob.Digest {
			continue
		}
		whole = false
		slog.Warn("replacing a damaged part of the system image", "digest", blob.Digest)
		// The file goes only with the collection that ends the lease.
		if err := leased(ctx, c, func(ctx context.Context) error { return store.Delete(ctx, blob.Digest) }); err != nil && !errdefs.IsNotFound(err) {
			return false, err
		}
	}
	return whole, nil
}

func present(ctx context.Context, c *client.Client, want images.Image) bool {
	image, err := c.ImageService().Get(ctx, want.Name)
	if err != nil || image.Target.Digest != want.Target.Digest || !pinned(image) {
		return false
	}
	unpacked, err := client.NewImage(c, image).IsUnpacked(ctx, snapshotter)
	return err == nil && unpacked
}

// mendFiles rewrites the unpacked files that differ from the image's one layer.
// It works in place: containerd removes no snapshot while the sandboxes of an
// earlier boot still stand on it.
func mendFiles(ctx context.Context, c *client.Client, image images.Image) error {
	store := c.ContentStore()
	manifest, err := images.Manifest(ctx, store, image.Target, platforms.Default())
	if err != nil {
		return err
	}
	diffs, err := images.RootFS(ctx, store, manifest.Config)
	if err != nil {
		return err
	}
	if len(diffs) != 1 || len(manifest.Layers) != 1 {
		return fmt.Errorf("it has %d layers, not one", len(diffs))
	}
	layer, err := content.ReadBlob(ctx, store, manifest.Layers[0])
	if err != nil {
		return err
	}
	return leased(ctx, c, func(ctx context.Context) error {
		// A view of one layer is a bind mount of the layer's own folder.
		mounts, err := c.SnapshotService(snapshotter).View(ctx, "check-"+rand.Text(), diffs[0].String())
		if err != nil {
			return err
		}
		if len(mounts) != 1 || mounts[0].Type != "bind" {
			return errors.New("containerd does not say where it is unpacked")
		}
		return restore(mounts[0].Source, layer)
	})
}

func restore(dir string, layer []byte) error {
	plain, err := compression.DecompressStream(bytes.NewReader(layer))
	if err != nil {
		return err
	}
	defer func() { _ = plain.Close() }()
	return eachFile(plain, func(header *tar.Header, want []byte) error {
		file := filepath.Join(dir, filepath.Clean("/"+header.Name))
		if got, err := os.ReadFile(file); err == nil && bytes.Equal(got, want) {
			return nil
		}
		slog.Warn("replacing a damaged file of the system image", "file", header.Name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		return atomicfile.Write(file, want, header.FileInfo().Mode().Perm())
	})
}
