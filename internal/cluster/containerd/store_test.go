package containerd

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/metadata"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/containerd/v2/plugins/snapshots/native"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	bolt "go.etcd.io/bbolt"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// store is containerd's own stores and garbage collector, with no daemon and no mounts.
type store struct {
	*client.Client
	dir string
}

func newStore(t *testing.T) (context.Context, store) {
	dir := t.TempDir()
	file := must(bolt.Open(filepath.Join(dir, "meta.db"), 0o600, &bolt.Options{NoSync: true}))
	layers := must(native.NewSnapshotter(filepath.Join(dir, "layers")))
	t.Cleanup(func() { _, _ = file.Close(), layers.Close() })
	db := metadata.NewDB(file, must(local.NewStore(filepath.Join(dir, "content"))), map[string]snapshots.Snapshotter{snapshotter: layers})
	if err := db.Init(t.Context()); err != nil {
		t.Fatal(err)
	}
	return namespaces.WithNamespace(t.Context(), kubernetesNamespace), store{dir: dir, Client: must(client.New("", client.WithServices(
		client.WithContentStore(db.ContentStore()),
		client.WithImageStore(metadata.NewImageStore(db)),
		client.WithSnapshotters(db.Snapshotters()),
		client.WithLeasesService(collecting{metadata.NewLeaseManager(db), db}),
		client.WithDiffService(untarring{content: db.ContentStore()}),
	)))}
}

func (s store) files(pattern string) []string {
	return must(filepath.Glob(filepath.Join(s.dir, pattern)))
}

type collecting struct {
	leases.Manager
	db *metadata.DB
}

func (c collecting) Delete(ctx context.Context, lease leases.Lease, opts ...leases.DeleteOpt) error {
	if err := c.Manager.Delete(ctx, lease, opts...); err != nil {
		return err
	}
	_, err := c.db.GarbageCollect(ctx)
	return err
}

// untarring applies plain layers.
type untarring struct {
	diff.Comparer
	content content.Store
}

func (u untarring) Apply(ctx context.Context, desc oci.Descriptor, mounts []mount.Mount, _ ...diff.ApplyOpt) (oci.Descriptor, error) {
	layer, err := content.ReadBlob(ctx, u.content, desc)
	if err != nil {
		return desc, err
	}
	return oci.Descriptor{Digest: digest.FromBytes(layer)}, restore(mounts[0].Source, layer)
}

func tarOf(files map[string][]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must(0, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
		must(w.Write(files[name]))
	}
	must(0, w.Close())
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

// sample is an image whose one file is /pause.
type sample struct {
	program, arch string
	annotations   map[string]string
	// nested puts an index of platforms above the manifest.
	nested, noLayer bool
}

func (s sample) parts() (layer, config []byte, platform oci.Platform) {
	layer = tarOf(map[string][]byte{"pause": []byte(s.program)})
	platform = oci.Platform{OS: "linux", Architecture: runtime.GOARCH}
	if s.arch != "" {
		platform.Architecture = s.arch
	}
	rootFS := oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}}
	return layer, must(json.Marshal(oci.Image{Platform: platform, RootFS: rootFS})), platform
}

func (s sample) oci() []byte {
	files := map[string][]byte{"oci-layout": []byte(`{"imageLayoutVersion":"1.0.0"}`)}
	add := func(mediaType string, data []byte) oci.Descriptor {
		files["blobs/sha256/"+digest.FromBytes(data).Encoded()] = data
		return oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	}
	layer, config, platform := s.parts()
	manifest := oci.Manifest{Config: add(oci.MediaTypeImageConfig, config), Layers: []oci.Descriptor{add(oci.MediaTypeImageLayer, layer)}}
	top := add(oci.MediaTypeImageManifest, must(json.Marshal(manifest)))
	if s.nested {
		top.Platform = &platform
		absent := oci.Descriptor{MediaType: top.MediaType, Digest: digest.FromString("absent"), Size: 6, Platform: &oci.Platform{OS: "linux", Architecture: "ppc64le"}}
		top = add(oci.MediaTypeImageIndex, must(json.Marshal(oci.Index{Manifests: []oci.Descriptor{absent, top}})))
	}
	if s.noLayer {
		delete(files, "blobs/sha256/"+digest.FromBytes(layer).Encoded())
	}
	top.Annotations = s.annotations
	files["index.json"] = must(json.Marshal(oci.Index{Manifests: []oci.Descriptor{top}}))
	return tarOf(files)
}

func (s sample) docker(tags ...string) []byte {
	layer, config, _ := s.parts()
	manifest := `[{"Config":"config.json","Layers":["0/layer.tar"],"RepoTags":` + string(must(json.Marshal(tags))) + `}]`
	return tarOf(map[string][]byte{"0/layer.tar": layer, "config.json": config, "manifest.json": []byte(manifest)})
}

func named(name string) map[string]string { return map[string]string{oci.AnnotationRefName: name} }
