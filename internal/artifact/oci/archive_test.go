package oci

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/artifact"
)

const rootSize, ukiSize = 300_000, 20_001

var key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func TestMain(m *testing.M) {
	check(flag.Set("rapid.seed", "1"))
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// fixture is an archive, and what went into it.
type fixture struct {
	file, root, uki string
	data, envelope  []byte
}

func newFixture(t *testing.T) fixture {
	dir := t.TempDir()
	f := fixture{file: filepath.Join(dir, "image.oci.tar"), root: filepath.Join(dir, "root"), uki: filepath.Join(dir, "uki"), data: make([]byte, rootSize+ukiSize)}
	must(rand.NewChaCha8([32]byte{}).Read(f.data))
	check(errors.Join(os.WriteFile(f.root, f.data[:rootSize], 0o600), os.WriteFile(f.uki, f.data[rootSize:], 0o600)))
	f.envelope = must(artifact.Sign(artifact.Statement{
		Release: artifact.Release{Version: "v1.2.3", Architecture: "amd64", RootHash: strings.Repeat("a", 64), Kubernetes: "v1.37.2", Etcd: "v3.7.4"},
		Root:    must(Measure(f.root)), UKI: must(Measure(f.uki)),
	}, key))
	check(Write(f.file, f.envelope, f.root, f.uki))
	return f
}

// open fails if source is refused, and panics if it gives anything but the fixture.
func (f fixture) open(t *testing.T, source string, o Options) error {
	image, err := Open(t.Context(), source, o)
	if err != nil {
		return err
	}
	if !bytes.Equal(must(io.ReadAll(must(image.Data(0)))), f.data) || !bytes.Equal(image.Envelope, f.envelope) {
		panic("another image was accepted")
	}
	return image.Close()
}

func TestDataStartsAtAnyOffset(t *testing.T) {
	f := newFixture(t)
	image := must(Open(t.Context(), f.file, Options{}))
	defer func() { check(image.Close()) }()
	for _, offset := range []int64{0, 1, rootSize - 1, rootSize, rootSize + 1, rootSize + ukiSize} {
		if !bytes.Equal(must(io.ReadAll(must(image.Data(offset)))), f.data[offset:]) {
			t.Errorf("wrong data from %d", offset)
		}
	}
	for _, offset := range []int64{-1, image.Size() + 1} {
		_, err := image.Data(offset)
		wantError(t, err, "outside the image")
	}
	if info := must(Inspect(t.Context(), f.file, Options{})); info.Signer != artifact.PublicKey(key) || info.Statement != image.Statement {
		t.Errorf("got %+v", info)
	}
}

func TestArchiveIsReproducible(t *testing.T) {
	if first, second := must(Measure(newFixture(t).file)), must(Measure(newFixture(t).file)); first != second {
		t.Errorf("%v differs from %v", first, second)
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	f := newFixture(t)
	whole := must(os.ReadFile(f.file))
	flipped := func(at []byte) []byte {
		data := slices.Clone(whole)
		data[bytes.Index(data, at)+3] ^= 1
		return data
	}
	repacked := func(envelope []byte) []byte {
		check(Write(f.file, envelope, f.root, f.uki))
		return must(os.ReadFile(f.file))
	}
	for want, data := range map[string][]byte{
		"is truncated":            whole[:len(whole)/2],
		"ends too early":          whole[:len(whole)-1],
		"its root does not match": flipped(f.data[1000:1100]),
		"its UKI does not match":  flipped(f.data[rootSize:]),
		"its statement does not":  flipped(f.envelope),
		"its manifest does not":   flipped([]byte(rootType)),
		"not a Keelson image":     f.data,
		"name the .oci.tar":       nil,
		"is not signed":           repacked(regexp.MustCompile(`\[.*\]`).ReplaceAll(f.envelope, []byte("[]"))),
		"signature does not":      repacked(bytes.Replace(f.envelope, []byte(`"sig":"`), []byte(`"sig":"AAAA`), 1)),
	} {
		check(os.WriteFile(f.file, data, 0o600))
		wantError(t, f.open(t, f.file, Options{}), want)
	}
	wantError(t, f.open(t, t.TempDir(), Options{}), "not a regular file")
	wantError(t, f.open(t, "missing.oci.tar", Options{}), "does not exist")
	for _, source := range []string{"", "keelson", "keelson:v1", "some/keelson:v1", "127.0.0.1:1/keelson"} {
		_, _, err := resolve(source, "")
		wantError(t, err, "neither a file nor a reference")
	}
}

func TestNoDamageYieldsAnotherImage(t *testing.T) {
	f := newFixture(t)
	whole := must(os.ReadFile(f.file))
	rapid.Check(t, func(r *rapid.T) {
		data := slices.Clone(whole)
		// The headers and the metadata are in the first few blocks.
		at := rapid.OneOf(rapid.IntRange(0, 6000), rapid.IntRange(0, len(data)-1025)).Draw(r, "at")
		cut := rapid.Bool().Draw(r, "cut")
		if data[at] ^= rapid.ByteMin(1).Draw(r, "bits"); cut {
			data = data[:min(at, len(data)-2048)]
		}
		check(os.WriteFile(f.file, data, 0o600))
		if err := f.open(t, f.file, Options{}); err == nil && cut {
			r.Fatal("a truncated file was accepted")
		}
	})
}
