package media

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/stamp"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

var testStamp = Options{Stamp: stamp.Stamp{ClaimCode: identity.ClaimCode{1, 2, 3}}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func qemuImg(t *testing.T, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), "qemu-img", args...).CombinedOutput(); err != nil {
		t.Fatalf("qemu-img %v: %v\n%s", args, err, out)
	}
}

// writeSparse makes a disk of 2 GiB, whose stamp spans two clusters, and whose data needs three tables.
func writeSparse(t *testing.T, path string, stamped []byte) {
	f, err := os.Create(path)
	must(t, err)
	noise := make([]byte, 3*clusterSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	for at, data := range map[int64][]byte{0: noise, 9*clusterSize - 512: stamped, 512<<20 - clusterSize: noise, 2<<30 - 4: []byte("last")} {
		_, err = f.WriteAt(data, at)
		must(t, err)
	}
	must(t, f.Close())
}

func TestDisksDifferOnlyInTheirStamp(t *testing.T) {
	t.Chdir(t.TempDir())
	filled, err := testStamp.Encode()
	must(t, err)
	writeSparse(t, "source.raw", stamp.Unfilled())
	writeSparse(t, "want.raw", filled)
	qemuImg(t, "convert", "-O", "qcow2", "-c", "-o", "compression_type=zstd", "source.raw", "source")
	must(t, Raw("source", "got.raw", testStamp))
	must(t, QCOW2("source", "got.qcow2", testStamp))
	qemuImg(t, "check", "got.qcow2")
	qemuImg(t, "compare", "want.raw", "got.raw")
	qemuImg(t, "compare", "want.raw", "got.qcow2")

	if err := QCOW2("got.qcow2", "again", testStamp); err == nil || !strings.Contains(err.Error(), "stamped before") {
		t.Errorf("a second stamp gives %v", err)
	}
}

func TestBadInputLeavesNoFileAndLosesNone(t *testing.T) {
	t.Chdir(t.TempDir())
	iso := append(make([]byte, 17*2048), stamp.Unfilled()...)
	copy(iso[16*2048:], "\x01CD001")
	for name, data := range map[string][]byte{"good.iso": iso, "other.iso": iso[:17*2048], "text": []byte("mine")} {
		must(t, os.WriteFile(name, data, 0o600))
	}
	for _, tc := range []struct {
		write                 func(source, target string, s Options) error
		source, target, words string
	}{
		{ISO, "missing", "out", "make build"},
		{ISO, "text", "out", "not an ISO"},
		{PXE, "other.iso", "out", "no Keelson image"},
		{Raw, "good.iso", "out", "not a whole qcow2"},
		{ISO, "good.iso", "text", "never overwritten"},
		{PXE, "good.iso", "text", "never overwritten"},
	} {
		err := tc.write(tc.source, tc.target, testStamp)
		text, _ := os.ReadFile("text")
		if _, left := os.Stat("out"); err == nil || !strings.Contains(err.Error(), tc.words) || left == nil || string(text) != "mine" {
			t.Errorf("%s to %s: got %v, want %q and no change", tc.source, tc.target, err, tc.words)
		}
	}
	must(t, PXE("good.iso", "out", testStamp))
	got, err := os.ReadFile(filepath.Join("out", PXEImage))
	must(t, err)
	if s, err := stamp.Decode(got[17*2048:]); err != nil || s.ClaimCode != testStamp.ClaimCode || !bytes.Equal(got[:17*2048], iso[:17*2048]) {
		t.Errorf("the stamp is %+v, %v", s, err)
	}
}
