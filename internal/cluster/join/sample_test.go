package join

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Loads(t, stateFile(""))
	sample.Loads(t, seeded)
}
