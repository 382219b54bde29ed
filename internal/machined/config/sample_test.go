package config

import (
	"testing"

	"github.com/keelson-os/keelson/internal/sample"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Loads(t, identityFile(""))
	sample.Loads(t, changesFile(""))
	sample.Loads(t, historyFile(""))
	sample.Loads(t, acceptedFile(""))
	sample.Loads(t, usedSeedFile(""))
}
