package support

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Decodes[Manifest](t, "manifest.json")
}
