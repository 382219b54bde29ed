package storage

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	if r := sample.Decodes[report](t, "report.json"); r.Version != reportVersion {
		t.Errorf("reportOf refuses version %d", r.Version)
	}
}
