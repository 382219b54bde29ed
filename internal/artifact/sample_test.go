package artifact

import (
	"crypto/ed25519"
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Decodes[installedFile](t, "release.json")
	if _, err := ReadInstalled("testdata/v1/release.json"); err != nil {
		t.Error(err)
	}
	want := sample.Decodes[Statement](t, "statement.json")
	builder := PublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if got, err := Verify(sample.Read(t, "envelope.json"), []string{builder}); err != nil || got != want {
		t.Errorf("the envelope holds %+v (%v); want %+v", got, err, want)
	}
}
