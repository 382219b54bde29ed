package image

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
)

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

// randomTree uses few names, so that two trees often differ in a path's type.
func randomTree(t *rapid.T) tree {
	files := tree{}
	var fill func(dir string, depth int)
	fill = func(dir string, depth int) {
		for _, name := range []string{dir + "/a", dir + "/a-b", dir + "/b"} {
			content := rapid.StringMatching(`[ab]{1,5}`).Draw(t, "content")
			switch rapid.IntRange(0, 3).Draw(t, name) {
			case 1:
				files.add(name, entry{mode: rapid.SampledFrom([]fs.FileMode{0o644, 0o755}).Draw(t, "mode"), data: []byte(content)})
			case 2:
				files.link(name, content)
			case 3:
				if files.dir(name); depth < 2 {
					fill(name, depth+1)
				}
			}
		}
	}
	fill("", 0)
	return files
}

func describe(files tree) map[string]string {
	out := map[string]string{}
	for name, e := range files {
		out[name] = e.mode.String() + string(must(e.content()))
	}
	return out
}

func describeFolder(dir string) (map[string]string, error) {
	out := map[string]string{}
	return out, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		out[name] = must(d.Info()).Mode().String()
		switch d.Type() {
		case fs.ModeSymlink:
			out[name] += must(os.Readlink(filepath.Join(dir, name)))
		case 0:
			out[name] += string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return nil
	})
}

func TestSyncTurnsAnyTreeIntoAnyOther(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		before, after := randomTree(t), randomTree(t)
		first, second := must(before.sync(dir)), must(after.sync(dir))
		if got, want := must(describeFolder(dir)), describe(after); !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		if same := maps.Equal(describe(before), describe(after)); same != (first == second) {
			t.Fatalf("the trees are equal: %t; their digests are %s and %s", same, first, second)
		}
	})
}

func TestSyncDoesNotDisturbOpenFiles(t *testing.T) {
	dir := t.TempDir()
	files := tree{}
	files.file("/same", []byte("same"))
	files.file("/changed", []byte("old"))
	must(files.sync(dir))
	same, open := must(os.Stat(filepath.Join(dir, "same"))), must(os.Open(filepath.Join(dir, "changed")))
	defer func() { _ = open.Close() }()

	files.file("/changed", []byte("new"))
	must(files.sync(dir))
	if got := string(must(io.ReadAll(open))); got != "old" {
		t.Errorf("an open file now reads %q", got)
	}
	if !os.SameFile(same, must(os.Stat(filepath.Join(dir, "same")))) {
		t.Error("a file was replaced although it had not changed")
	}
}

func TestCPIOReadsBack(t *testing.T) {
	types := map[int]fs.FileMode{0o100000: 0, 0o040000: fs.ModeDir, 0o120000: fs.ModeSymlink}
	rapid.Check(t, func(t *rapid.T) {
		files := randomTree(t)
		archive, got := string(must(files.cpio())), map[string]string{}
		for {
			field := func(n int) int { return int(must(strconv.ParseUint(archive[6+8*n:][:8], 16, 32))) }
			mode, size, nameSize := field(1), field(6), field(11)
			name, start := archive[110:][:nameSize-1], (110+nameSize+3)&^3
			if name == "TRAILER!!!" {
				break
			}
			if _, ok := got[filepath.Dir(name)]; !ok && strings.Contains(name, "/") {
				t.Fatalf("%s comes before its folder", name)
			}
			got[name] = (types[mode&^0o7777] | fs.FileMode(mode&0o777)).String() + archive[start:][:size]
			archive = archive[(start+size+3)&^3:]
		}
		if want := describe(files); !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestSystemImageIsValid(t *testing.T) {
	dir := t.TempDir()
	must(tree{"pause": {mode: 0o755, data: []byte("the sandbox")}}.sync(dir))
	must(tree{"image.tar": {mode: 0o644, data: must(systemImage(filepath.Join(dir, "pause")))}}.sync(dir))
	open := func() (io.ReadCloser, error) { return os.Open(filepath.Join(dir, "image.tar")) }

	if tags := must(tarball.LoadManifest(open))[0].RepoTags; len(tags) != 1 || tags[0] != layout.SystemImage {
		t.Errorf("the image is named %v", tags)
	}
	image := must(tarball.Image(open, nil))
	if err := validate.Image(image); err != nil {
		t.Error(err)
	}
	if content := must(io.ReadAll(mutate.Extract(image))); !strings.Contains(string(content), "the sandbox") {
		t.Error("the image lacks its program")
	}
}
