package upgrade

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Loads(t, recordFile)
}
