package provision

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Decodes[State](t, "state.json")
}
