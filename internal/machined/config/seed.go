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

// openSeed applies the bundle that the host hands to a blank node as it boots.
func (s *Store) openSeed(tx *graph.Tx, dir string) error {
	data, err := s.seeds(layout.SeedBundle)
	if s.unseeded = len(data) == 0; err != nil || s.unseeded {
		return err
	}
	return s.applyOnce(tx, dir, data, "the seeded one")
}

// takeOffer applies the bundle of a volume, which may come at any time. It never
// replaces a stored config, even one that was refused.
func (s *Store) takeOffer(tx *graph.Tx) error {
	if s.current != nil || !s.unseeded {
		return nil
	}
	offer, _ := resources.Offer.Get(tx)
	if s.unusable = nil; offer.Problem != "" {
		s.unusable = errors.New(offer.Problem)
	}
	if len(offer.Bundle) == 0 {
		resources.Unattended.Delete(tx)
		return nil
	}
	return s.applyOnce(tx, s.dir, offer.Bundle, "the one on "+offer.Source)
}

// applyOnce notes the bundle on META, which a reset keeps, so that a reset node stays blank.
func (s *Store) applyOnce(tx *graph.Tx, dir string, data []byte, which string) error {
	meta, err := resources.Volume.NeedID(tx, layout.PartitionMeta)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	used, digest := usedSeedFile(meta.Path), hex.EncodeToString(sum[:])
	// A note that cannot be read is no reason to stay blank.
	if last, _ := used.Load(); last == digest {
		s.unusable = fmt.Errorf("the node was reset since it applied %s", which)
		return nil
	}
	var next *document.Config
	bundle, err := document.ParseBundle(data)
	if err == nil {
		next, _, err = document.Accept(nil, bundle)
	}
	if err != nil {
		s.unusable = fmt.Errorf("%s was refused: %w", which, err)
		return nil
	}
	if err := s.prepare(dir, next, false); err != nil {
		s.unusable = fmt.Errorf("%s cannot be applied yet: %w", which, err)
		return nil
	}
	if s.OnMedium {
		resources.Unattended.Set(tx, next.Settings.Spec.Install)
		return nil
	}
	if err := s.commit(dir, next, ""); err != nil {
		return err
	}
	return used.Save(digest)
}

func usedSeedFile(dir string) statefile.File[string] {
	return statefile.File[string]{Path: filepath.Join(dir, "used-seed.json"), Version: 1}
}
