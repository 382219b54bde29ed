package containerd

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/internal/layout"
)

const app = "keelson.invalid/app:1"

func TestLoad(t *testing.T) {
	for name, c := range map[string]struct {
		tar  []byte
		want []string
	}{
		"OCI":                {sample{program: "a", annotations: named(app)}.oci(), []string{app}},
		"OCI, compressed":    {gzipped(sample{program: "a", annotations: named(app)}.oci()), []string{app}},
		"OCI, two platforms": {sample{program: "a", annotations: named(app), nested: true}.oci(), []string{app}},
		"OCI, no tag":        {sample{program: "a", annotations: named("keelson.invalid/app")}.oci(), []string{"keelson.invalid/app:latest"}},
		"Docker, two tags":   {sample{program: "a"}.docker(app+"b", app), []string{app, app + "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := newStore(t)
			for range 2 {
				if loaded := must(load(ctx, s.Client, bytes.NewReader(c.tar))); len(loaded) != len(c.want) {
					t.Fatalf("loaded %v", loaded)
				}
			}
			var names []string
			for _, image := range must(list(ctx, s.Client)) {
				names = append(names, image.GetName())
				if !image.GetPinned() || image.GetSize() == 0 || !must(must(s.GetImage(ctx, image.GetName())).IsUnpacked(ctx, snapshotter)) {
					t.Errorf("%v is not pinned, whole and unpacked after a collection", image)
				}
			}
			if !slices.Equal(names, c.want) {
				t.Errorf("listed %q, want %q", names, c.want)
			}
		})
	}
}

func TestLoadRefusesAndLeavesNothing(t *testing.T) {
	good := sample{program: strings.Repeat("a", 9000), annotations: named(app)}.oci()
	for name, c := range map[string]struct {
		tar  []byte
		want string
	}{
		"empty":                  {nil, "no OCI or Docker image tar"},
		"short text":             {[]byte("hello\n"), "is no tar"},
		"long text":              {bytes.Repeat([]byte("hello\n"), 999), "no OCI or Docker image tar"},
		"another tar":            {tarOf(map[string][]byte{"notes": []byte("x")}), "no OCI or Docker image tar"},
		"cut short":              {good[:6000], "cut short"},
		"compressed, cut short":  {gzipped(good)[:200], "cut short"},
		"no name":                {sample{}.docker(), "has a name"},
		"bare tag":               {sample{annotations: named("v1")}.oci(), "has a name"},
		"layer missing":          {sample{annotations: named(app), noLayer: true}.oci(), "missing or damaged"},
		"other platform, Docker": {sample{arch: "s390x"}.docker(app), "holds no build"},
		"other platform, OCI":    {sample{arch: "s390x", annotations: named(app)}.oci(), "holds no build"},
		"other platform, index":  {sample{arch: "s390x", annotations: named(app), nested: true}.oci(), "holds no build"},
		"the system image":       {sample{}.docker(layout.SystemImage), "node's own image"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := newStore(t)
			if _, err := load(ctx, s.Client, bytes.NewReader(c.tar)); !errors.Is(err, ErrBadArchive) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if listed, blobs := must(list(ctx, s.Client)), s.files("content/blobs/*/*"); len(listed)+len(blobs) > 0 {
				t.Errorf("left %v and %q", listed, blobs)
			}
		})
	}
}

func TestLoadMovesAName(t *testing.T) {
	ctx, s := newStore(t)
	old := must(load(ctx, s.Client, bytes.NewReader(sample{program: "old"}.docker(app))))
	must(load(ctx, s.Client, bytes.NewReader(sample{program: "new"}.docker(app))))
	if listed := must(list(ctx, s.Client)); len(listed) != 1 || listed[0].GetDigest() == old[0].GetDigest() {
		t.Errorf("listed %v after %v", listed, old)
	}
}

func TestListShowsAnIDOnlyWithoutAName(t *testing.T) {
	ctx, s := newStore(t)
	must(load(ctx, s.Client, bytes.NewReader(sample{}.docker(app))))
	id := digest.FromString("config").String()
	must(s.ImageService().Create(ctx, images.Image{Name: id, Target: must(s.GetImage(ctx, app)).Target()}))
	for _, want := range []string{app, id} {
		if listed := must(list(ctx, s.Client)); len(listed) != 1 || listed[0].GetName() != want {
			t.Fatalf("listed %v, want %s", listed, want)
		}
		must(0, s.ImageService().Delete(ctx, want))
	}
}

func TestSystemImageIsMended(t *testing.T) {
	const blobs, program = "content/blobs/*/*", "layers/snapshots/*/pause"
	empty := func(file string) error { return errors.Join(os.Chmod(file, 0o600), os.Truncate(file, 0)) }
	for name, c := range map[string]struct {
		files  string
		damage func(string) error
	}{
		"empty blobs":     {blobs, empty},
		"missing blobs":   {blobs, os.Remove},
		"empty program":   {program, empty},
		"missing program": {program, os.Remove},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := newStore(t)
			file := systemImageFile(t, "pause")
			must(ensureSystemImage(ctx, s.Client, file))
			for _, damaged := range s.files(c.files) {
				must(0, c.damage(damaged))
			}
			must(ensureSystemImage(ctx, s.Client, file))
			if got := s.files(program); len(got) != 1 || string(must(os.ReadFile(got[0]))) != "pause" || must(os.Stat(got[0])).Mode() != 0o755 {
				t.Errorf("the program at %q is not whole", got)
			}
			if got := s.files(blobs); len(got) != 3 {
				t.Errorf("the blobs are %q", got)
			}
			for _, blob := range s.files(blobs) {
				if digest.FromBytes(must(os.ReadFile(blob))).Encoded() != filepath.Base(blob) {
					t.Errorf("%s is damaged", blob)
				}
			}
		})
	}
}

func TestSystemImageIsImportedOnlyWhenItChanges(t *testing.T) {
	ctx, s := newStore(t)
	ensure := func(program string) images.Image {
		must(ensureSystemImage(ctx, s.Client, systemImageFile(t, program)))
		return must(s.ImageService().Get(ctx, layout.SystemImage))
	}
	first := ensure("one")
	if again := ensure("one"); !again.UpdatedAt.Equal(first.UpdatedAt) {
		t.Error("the same image was imported again")
	}
	if next := ensure("two"); next.Target.Digest == first.Target.Digest || !pinned(next) {
		t.Errorf("after an upgrade the image is %+v", next)
	}
}

func systemImageFile(t *testing.T, program string) string {
	file := filepath.Join(t.TempDir(), "system.tar")
	must(0, os.WriteFile(file, sample{program: program, annotations: named(layout.SystemImage)}.oci(), 0o600))
	return file
}
