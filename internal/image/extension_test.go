package image

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/secureboot"
)

func check(err error) { must(0, err) }

// layerOf takes "FOLDER/", "LINK -> TARGET", "HARDLINK => TARGET", "PIPE|" and "FILE:CONTENT".
func layerOf(entries ...string) v1.Layer {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		h := &tar.Header{Mode: 0o4775, Uid: 1000}
		file, content, regular := strings.Cut(e, ":")
		if link, target, ok := strings.Cut(file, " -> "); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, link, target
		} else if link, target, ok := strings.Cut(file, " => "); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeLink, link, target
		} else if pipe, ok := strings.CutSuffix(file, "|"); ok {
			h.Typeflag, h.Name = tar.TypeFifo, pipe
		} else if h.Typeflag, h.Name = tar.TypeDir, file; regular {
			h.Typeflag, h.Size = tar.TypeReg, int64(len(content))
		}
		check(w.WriteHeader(h))
		must(io.WriteString(w, content))
	}
	check(w.Close())
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil }))
}

func imageOf(layers ...v1.Layer) v1.Image { return must(mutate.AppendLayers(empty.Image, layers...)) }

func ociArchive(t *testing.T, manifests ...mutate.IndexAddendum) string {
	dir := t.TempDir()
	must(ocilayout.Write(dir, mutate.AppendManifests(empty.Index, manifests...)))
	file := filepath.Join(t.TempDir(), "site.tar")
	check(os.WriteFile(file, must(must(readTree(dir)).tar()), 0o644))
	return file
}

func readAll(t *testing.T, sources ...string) (extensions, error) {
	return Build{Work: t.TempDir(), Extensions: strings.Join(sources, " ")}.readExtensions()
}

func smallRoot() tree {
	root := tree{}
	for _, dir := range mountPoints {
		root.dir(dir)
	}
	for link, target := range rootLinks {
		root.link(link, target)
	}
	root.file("/usr/bin/kube", []byte("ours"))
	root.file("/usr/lib/libc.so", []byte("libc"))
	root.file(artifact.ReleaseFile, nil)
	return root
}

func extend(images ...v1.Image) (tree, error) {
	var list extensions
	for i, image := range images {
		files, err := flatten(image)
		if err != nil {
			return nil, err
		}
		list = append(list, extension{source: string(rune('a' + i)), files: files})
	}
	root := smallRoot()
	return root, list.layInto(root)
}

func TestExtensionsAreLaidIn(t *testing.T) {
	root := must(extend(
		imageOf(
			layerOf("./", "./lib/firmware/card.bin:old", "etc/gone:x", "etc/opaque/gone:x", "sbin/daemon:run", "sbin/twin => sbin/daemon"),
			layerOf("lib/firmware/card.bin:new", "etc/.wh.gone:", "etc/opaque/.wh..wh..opq:", "etc/opaque/kept:x", "usr/bin/.wh.kube:")),
		imageOf(layerOf("var/", "opt/", "lib -> /usr/lib", "usr/lib/libc.so:libc", "usr/sbin/daemon:run", "etc/iscsi -> /var/lib/iscsi"))))
	var added []string
	own := smallRoot()
	for _, name := range root.names() {
		if e := root[name]; own[name].mode == 0 && !e.mode.IsDir() {
			added = append(added, name+" "+e.mode.String()+" "+string(must(e.content())))
		}
	}
	want := []string{
		"etc/iscsi Lrwxrwxrwx /var/lib/iscsi", "etc/opaque/kept -rwxr-xr-x x", "usr/lib/firmware/card.bin -rwxr-xr-x new",
		"usr/sbin/daemon -rwxr-xr-x run", "usr/sbin/twin -rwxr-xr-x run",
	}
	if !slices.Equal(added, want) || string(root["usr/bin/kube"].data) != "ours" {
		t.Errorf("added %q", added)
	}
}

func TestExtensionsThatDoNotFitAreRefused(t *testing.T) {
	for entries, want := range map[string]string{
		"bin/kube:theirs":           "extension b: /bin/kube would replace Keelson's own /usr/bin/kube",
		"etc/hosts:theirs":          "would replace Keelson's own /etc/hosts",
		"lib -> usr/lib64":          "would replace Keelson's own /lib",
		"usr/bin:file":              "would replace Keelson's own /usr/bin",
		"usr/bin/kube/x:":           "would replace Keelson's own /usr/bin/kube",
		"var -> /tmp":               "would lie hidden",
		"sbin/kube:theirs":          "would run in place of Keelson's own /usr/bin/kube",
		"usr/share/keelson/x:":      "only Keelson writes to",
		"etc/first:other":           "differs from that of extension a",
		"var/lib/iscsi/name:x":      "/var/lib/iscsi/name would lie hidden under the file system that a node mounts at /var",
		"opt/cni/bin/plugin:x":      "/opt/cni/bin/plugin would lie hidden under the file system that a node mounts at /var",
		"run/empty/":                "/run/empty would lie hidden",
		"system/state/config.json:": "mounts at /system/state",
		"../outside:x":              "the path ../outside leads out of the root",
		"etc/up -> ../../outside":   "the link /etc/up, to ../../outside, leads out of the root",
		"etc/hard => ../outside":    "leads out of the root",
		"x -> /tmp,x/file:x":        "/x/file would be written through the link /x",
		"etc/hard => etc/none":      "which the image lacks",
		"x:1,y => x,x:2":            "replaced after a hard link",
		"etc/pipe|":                 "is a device or a pipe",
		"./":                        "holds no files",
	} {
		_, err := extend(imageOf(layerOf("etc/first:1")), imageOf(layerOf(strings.Split(entries, ",")...)))
		wantError(t, err, want)
	}
	_, err := extend(imageOf(layerOf("x -> y", "y -> x")), imageOf(layerOf("x/file:")))
	wantError(t, err, "form a loop")

	var huge bytes.Buffer
	check(tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: maxUnpacked + 1}))
	_, err = extend(imageOf(static.NewLayer(huge.Bytes(), types.OCIUncompressedLayer)))
	wantError(t, err, "and a slot only 768")
}

func TestNoExtensionChangesOrLeavesTheRoot(t *testing.T) {
	paths := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "usr", "lib", "bin", "kube", "opt", ".."}), 1, 3).Draw(t, "path"), "/")
	})
	layers := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		target := paths.Draw(t, "target")
		return paths.Draw(t, "name") + rapid.SampledFrom([]string{"/", ":x", " -> " + target, " -> /" + target}).Draw(t, "kind")
	}), 1, 3)
	rapid.Check(t, func(t *rapid.T) {
		root, _ := extend(imageOf(layerOf(layers.Draw(t, "one")...)), imageOf(layerOf(layers.Draw(t, "two")...)))
		own := smallRoot()
		for name, e := range root {
			before, ours := own[name]
			if ours && (e.mode != before.mode || !bytes.Equal(must(e.content()), must(before.content()))) {
				t.Fatalf("/%s has changed", name)
			}
			if dir := path.Dir(name); !fs.ValidPath(name) || dir != "." && !root[dir].mode.IsDir() || !ours && mountOver(name) != "" {
				t.Fatalf("/%s is outside, behind a link or hidden", name)
			}
		}
	})
}

func TestExtensionsComeFromArchivesAndRegistries(t *testing.T) {
	one, two, three := imageOf(layerOf("etc/one:1")), imageOf(layerOf("etc/two:2")), imageOf(layerOf("etc/three:3"))
	arm := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "arm64"}}
	archive := ociArchive(t, mutate.IndexAddendum{
		Add:        mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: two, Descriptor: arm}, mutate.IndexAddendum{Add: one}),
		Descriptor: v1.Descriptor{Annotations: map[string]string{"io.containerd.image.name": "site.invalid/one\x1b:v1"}},
	})
	docker := filepath.Join(t.TempDir(), "two.tar")
	check(tarball.WriteToFile(docker, must(name.NewTag("site.invalid/two:v2")), two))
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	reference := server.Listener.Addr().String() + "/three:v3"
	check(remote.Write(must(name.NewTag(reference)), three))

	list := must(readAll(t, archive, docker, reference))
	for file, want := range map[string]artifact.Extension{
		"etc/one":   {Name: "site.invalid/one_:v1", Digest: must(one.Digest()).String()},
		"etc/two":   {Name: "site.invalid/two:v2", Digest: must(two.ConfigName()).String()},
		"etc/three": {Name: reference, Digest: must(three.Digest()).String()},
	} {
		if i := slices.Index(list.record().List(), want); i < 0 || list[i].files[file].data == nil {
			t.Errorf("%v with /%s is not among %s", want, file, list.record())
		}
	}
	if again := must(readAll(t, reference, docker, archive, docker)); again.record() != list.record() {
		t.Errorf("another order gives %s", again.record())
	}

	edited := func(file string, edit func([]byte) []byte) string {
		other := filepath.Join(t.TempDir(), "edited.tar")
		check(os.WriteFile(other, edit(must(os.ReadFile(file))), 0o644))
		return other
	}
	replacing := func(from, to string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(from), []byte(to)) }
	}
	diffID := must(two.ConfigFile()).RootFS.DiffIDs[0].Hex
	foreign := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "arm64"}))
	for source, want := range map[string]string{
		"missing.tar":       "extension missing.tar: there is no such file",
		"extension_test.go": "no whole OCI or Docker archive",
		t.TempDir():         "no whole OCI or Docker archive",
		reference + "-typo": "the registry has no such image",
		edited(archive, func(data []byte) []byte { return data[:len(data)/2+1] }):     "no whole OCI or Docker archive",
		edited(archive, replacing("diff_ids", "DIFF_ids")):                            "does not match its digest",
		edited(docker, replacing(diffID, strings.Repeat("0", 64))):                    "a layer does not match its digest",
		ociArchive(t, mutate.IndexAddendum{Add: one}, mutate.IndexAddendum{Add: two}): "exactly one image",
		ociArchive(t, mutate.IndexAddendum{Add: foreign}):                             "is for linux/arm64",
	} {
		_, err := readAll(t, source)
		wantError(t, err, want)
	}
}

// moduleOf compiles an object that says of itself what a module would.
func moduleOf(t *testing.T, info ...string) []byte {
	object := filepath.Join(t.TempDir(), "module.o")
	must(command([]byte(".section .modinfo,\"a\"\n.asciz \""+strings.Join(info, `","`)+"\"\n"), "as", "-o", object))
	return must(os.ReadFile(object))
}

func TestExtensionsBringModules(t *testing.T) {
	const folder, built = "lib/modules/6.12-test/", "vermagic=6.12-test SMP"
	k := kernel{debianPackage{dir: t.TempDir()}, "6.12-test"}
	check(os.MkdirAll(filepath.Join(k.dir, folder, "kernel"), 0o755))
	check(os.WriteFile(filepath.Join(k.dir, folder, "kernel/rf-kill.ko.xz"), nil, 0o644))
	key := must(secureboot.Derive(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	with := func(name string, module []byte) (root tree, needed []string, err error) {
		list, work := extensions{{source: "a", files: tree{}}}, t.TempDir()
		list[0].files.file(name, module)
		list[0].files.file(folder+"modules.dep", []byte("stale"))
		if needed, err = list.prepareModules(k, func() (secureboot.Key, error) { return key, nil }, work); err != nil {
			return nil, nil, err
		}
		root = smallRoot()
		root.file("usr/"+folder+"kernel/ours.ko", moduleOf(t, built))
		root.file("usr/"+folder+"modules.dep", []byte("ours"))
		check(list.layInto(root))
		return root, needed, list.indexModules(root, k, work)
	}

	module := moduleOf(t, built, "depends=rf-kill", "alias=pci:card")
	root, needed, err := with(folder+"extra/card.ko.xz", must(command(module, "xz")))
	check(err)
	index := string(root["usr/"+folder+"modules.dep"].data) + string(root["usr/"+folder+"modules.alias"].data)
	for _, want := range []string{"extra/card.ko:", "kernel/ours.ko:", "alias pci:card card"} {
		if !strings.Contains(index, want) || !slices.Equal(needed, []string{"rf_kill"}) {
			t.Errorf("it needs %q, and is indexed as\n%s", needed, index)
		}
	}
	signed := root["usr/"+folder+"extra/card.ko"].data
	if !bytes.HasPrefix(signed, module) || !bytes.Contains(signed, key.Certificate.RawIssuer) {
		t.Error("the module is not signed by the builder")
	}
	if again := must(signModule(key, signed, t.TempDir())); !bytes.Equal(again, signed) {
		t.Error("signing again gives other bytes")
	}

	for _, c := range []struct {
		name   string
		module []byte
		want   string
	}{
		{folder + "extra/card.ko", moduleOf(t, "vermagic=6.1-old SMP"), "built for Linux 6.1-old, and this image has 6.12-test"},
		{"usr/lib/modules/6.1-old/card.ko", module, "where this kernel does not look"},
		{folder + "extra/card.ko", []byte("text"), "is not a kernel module"},
		{folder + "extra/card.ko.zst", module, "is not a kernel module"},
		{folder + "extra/card.ko", moduleOf(t, built, "depends=none"), "needs the module none"},
		{folder + "updates/ours.ko", module, "the module ours twice"},
	} {
		_, _, err := with(c.name, c.module)
		wantError(t, err, c.want)
	}
}

func TestMissingLibrariesAreNamed(t *testing.T) {
	list := extensions{{source: "a", files: tree{"true": {data: must(os.ReadFile("/bin/true"))}}}}
	if got := list.missingLibraries(tree{}); !slices.Equal(got, []string{"extension a: /true needs libc.so.6, which the root lacks"}) {
		t.Errorf("got %q", got)
	}
	if got := list.missingLibraries(tree{"usr/lib/libc.so.6": {}}); got != nil {
		t.Errorf("got %q", got)
	}
}

func TestExtendedRootMustLeaveRoomForItsUKI(t *testing.T) {
	p := packed{erofs: filepath.Join(t.TempDir(), "root"), uki: filepath.Join(t.TempDir(), "uki")}
	check(os.WriteFile(p.uki, make([]byte, mib), 0o644))
	check(os.WriteFile(p.erofs, nil, 0o644))
	check(os.Truncate(p.erofs, slotSize-mib))
	check(p.checkSizes())
	check(os.Truncate(p.erofs, slotSize))
	wantError(t, p.checkSizes(), "769 MiB, and a slot only 768; take something out of the image, or out of its EXTENSIONS")
}
