package access

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
	"github.com/keelson-os/keelson/internal/statefile"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Loads(t, statefile.File[credential]{Path: "credential.json", Version: cacheVersion})
}
