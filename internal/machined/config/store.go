package config

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// ErrStorage marks a config that was fine, but could not be stored.
var ErrStorage = errors.New("the config could not be stored")

// Seeds returns a file that the host handed to the node, or nil.
type Seeds func(name string) ([]byte, error)

// Store holds the node's config.
type Store struct {
	// OnMedium has a seeded or offered bundle only ask for an install. The installed node finds it again.
	OnMedium bool
	// Prepare, if set, has the last word on a config that is about to be stored. empty
	// means that there is none on the disk, not even one that was refused.
	Prepare func(next *document.Config, empty, dryRun bool) error

	seeds  Seeds
	runDir string

	mu    sync.Mutex
	dir   string // empty until the stored config was read
	graph *graph.Graph
	// current is the config that the node keeps.
	current *document.Config
	changes changes
	// trial is set while the node runs the tried settings in place of current's.
	trial *trial
	tried document.Settings
	state atomic.Pointer[State]
	// unusable is why a stored or seeded config was not taken.
	unusable error
	// unseeded is set if the node had neither a stored config nor a seeded one.
	unseeded bool
	// newer holds the stored settings while the node runs others, and notice says so.
	newer  document.Envelope
	notice atomic.Pointer[string]
	wake   func()
	// published is closed once the graph has current.
	published chan struct{}
}

// NewStore returns a store that opens once STATE is mounted.
func NewStore(seeds Seeds) *Store { return &Store{seeds: seeds, runDir: layout.RunDir} }

// Controllers returns the controllers that publish the identity and the config.
func (s *Store) Controllers() []graph.Controller {
	return []graph.Controller{{
		Name:      "config",
		Inputs:    graph.Kinds{resources.Volume, resources.Modules, resources.Offer},
		Outputs:   graph.Kinds{resources.Config, resources.Settings, resources.Identity, resources.ClaimCode, resources.Unattended},
		Reconcile: s.reconcile,
	}}
}

func (s *Store) reconcile(_ context.Context, tx *graph.Tx) error {
	if _, err := resources.Modules.Need(tx); err != nil {
		return err
	}
	state, err := resources.Volume.NeedID(tx, layout.PartitionState)
	if err != nil {
		return err
	}
	self, err := loadIdentity(state.Path, s.seeds)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dir == "" {
		if err := s.open(tx, state.Path); err != nil {
			return err
		}
		s.dir, s.wake, s.graph = state.Path, tx.Wake, tx.Graph()
	}
	s.review(tx)
	if err := s.takeOffer(tx); err != nil {
		return err
	}
	resources.Identity.Set(tx, self.Key)
	if s.current == nil {
		resources.ClaimCode.Set(tx, self.ClaimCode)
		if s.unusable != nil {
			return wait.For("a config from osctl apply-config, as %v", s.unusable)
		}
		return wait.For("a config")
	}
	running := s.running()
	// The graph holds on to an equal config, and the state has to name that very one.
	if old, _ := resources.Config.Get(tx); reflect.DeepEqual(old, running) {
		running = old
	}
	s.state.Store(s.describe(running))
	resources.Config.Set(tx, running)
	readable := running.Settings
	// A megabyte of base64 would drown the rest.
	readable.Deploy = nil
	resources.Settings.Set(tx, readable)
	resources.ClaimCode.Delete(tx)
	if s.published != nil {
		close(s.published)
		s.published = nil
	}
	return nil
}

func bundlePath(dir string) string { return filepath.Join(dir, "config.json") }

// open leaves the node blank if it cannot believe the stored config, so that
// whoever has the claim code can mend it.
func (s *Store) open(tx *graph.Tx, dir string) error {
	data, err := os.ReadFile(bundlePath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return s.openSeed(tx, dir)
	} else if err != nil {
		return err
	}
	bundle, err := document.ParseBundle(data)
	if err == nil {
		s.current, err = document.Open(bundle)
	}
	if err == nil {
		remember(dir, bundle.Settings)
	} else if older, notice := openOlder(dir, bundle, err); older != nil {
		slog.Warn("the stored settings are too new", "notice", notice)
		s.current, s.newer = older, bundle.Settings
		s.notice.Store(&notice)
	} else {
		s.unusable = fmt.Errorf("the stored one was refused: %w", err)
		return nil
	}
	catchUp(dir, s.current)
	s.resume(dir)
	return nil
}

func (s *Store) prepare(dir string, next *document.Config, dryRun bool) error {
	if s.Prepare == nil {
		return nil
	}
	_, err := os.Stat(bundlePath(dir))
	return s.Prepare(next, errors.Is(err, fs.ErrNotExist), dryRun || s.OnMedium)
}

func (s *Store) save(dir string, next *document.Config) error {
	bundle, stillOlder := s.toStore(next)
	data, err := json.Marshal(bundle)
	if err == nil {
		err = atomicfile.Write(bundlePath(dir), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrStorage, err)
	}
	s.current = next
	remember(dir, next.Bundle.Settings)
	if !stillOlder {
		s.newer = nil
		s.notice.Store(nil)
	}
	slog.Info("stored a config", "generation", next.Settings.Generation)
	return nil
}
