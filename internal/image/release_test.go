package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/internal/artifact"
)

func TestSigningKeyIsMadeOnceAndKept(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	b := Build{Log: io.Discard}
	var builds sync.WaitGroup
	keys := make([]string, 4)
	for i := range keys {
		builds.Go(func() { keys[i] = artifact.PublicKey(must(b.signingKey())) })
	}
	builds.Wait()
	file := must(b.keyFile())
	for _, key := range keys {
		if public := string(must(os.ReadFile(file + ".pub"))); key+"\n" != public {
			t.Errorf("a build used %s, and not %s", key, public)
		}
	}
	if mode := must(os.Stat(file)).Mode(); mode != 0o600 || len(must(os.ReadDir(filepath.Dir(file)))) != 2 {
		t.Errorf("the key has mode %v, or a draft is left", mode)
	}
	b.SigningKey = file + ".pub"
	_, err := b.signingKey()
	wantError(t, err, "not a private key")
}

func TestChangesReachOnlyWhatTheyName(t *testing.T) {
	dir := t.TempDir()
	files := tree{}
	files.file("/usr/bin/kube", []byte("real"))
	files.link("/bin", "usr/bin")
	files.dir("/var")
	digest := must(files.sync(filepath.Join(dir, "base")))
	files = must(readTree(filepath.Join(dir, "base")))
	if again := must(files.sync(filepath.Join(dir, "copy"))); again != digest {
		t.Error("a tree that was read back differs")
	}
	c := Changes{Renames: map[string]string{"/usr/bin/kube": "/usr/bin/real"}, Files: map[string][]byte{"/usr/bin/kube": []byte("fake")}}
	if err := c.edit(files); err != nil || string(must(files["usr/bin/real"].content()))+string(files["usr/bin/kube"].data) != "realfake" {
		t.Errorf("got %v, %v", files, err)
	}
	wantError(t, c.edit(tree{}), "no file /usr/bin/kube")

	p := packed{erofs: filepath.Join(dir, "root.erofs")}
	p.root = must(packRoot(p.erofs, filepath.Join(dir, "base")))
	before := must(os.ReadFile(p.erofs))
	if err := (Changes{AlterBlocks: []int64{0}, PadRoot: mib}).damage(p); err != nil {
		t.Fatal(err)
	}
	after := must(os.ReadFile(p.erofs))
	if len(after) != mib || after[1024] == before[1024] || !bytes.Equal(after[4096:len(before)], before[4096:]) {
		t.Error("the root is not padded, or not only its first block is altered")
	}
	wantError(t, Changes{AlterBlocks: []int64{int64(p.root.Blocks)}}.damage(p), "none has the number")
}

func TestVariantNeedsABuild(t *testing.T) {
	_, err := Checkout(t.TempDir()).Variant(Changes{})
	wantError(t, err, "run make build")
}
