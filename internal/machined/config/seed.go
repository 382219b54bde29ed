package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// openSeed applies the bundle that the host hands to a blank node, once. The
// note of it lies on META, which a reset keeps, so that a reset node stays blank.
func (s *Store) openSeed(tx *graph.Tx, dir string) error {
	data, err := s.seeds(layout.SeedBundle)
	if err != nil || len(data) == 0 {
		return err
	}
	meta, err := resources.Volume.NeedID(tx, layout.PartitionMeta)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	used, digest := statefile.File[string]{Path: filepath.Join(meta.Path, "used-seed.json"), Version: 1}, hex.EncodeToString(sum[:])
	// A note that cannot be read is no reason to stay blank.
	if last, _ := used.Load(); last == digest {
		s.unusable = errors.New("the node was reset since it applied its seeded one")
		return nil
	}
	var next *document.Config
	bundle, err := document.ParseBundle(data)
	if err == nil {
		next, _, err = document.Accept(nil, bundle)
	}
	if err != nil {
		s.unusable = fmt.Errorf("the seeded one was refused: %w", err)
		return nil
	}
	if err := s.save(dir, next); err != nil {
		return err
	}
	return used.Save(digest)
}
