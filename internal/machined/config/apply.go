package config

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Change says how to take an update's settings. The zero value keeps them at once.
type Change struct {
	// DryRun only checks.
	DryRun bool
	// Stage has them wait for the next boot.
	Stage bool
	Terms Terms
	// Origin goes into the history.
	Origin string
}

func (c Change) pends() bool { return c.Stage || c.Terms != Terms{} }

// Apply checks an update and takes it. It returns once the graph has the
// result. A refused update changes nothing.
func (s *Store) Apply(ctx context.Context, update document.Bundle, how Change) (next *document.Config, changed bool, err error) {
	s.mu.Lock()
	next, changed, err = s.apply(update, how)
	// Half of an update may have been stored before the disk failed.
	if changed && !how.DryRun && s.published == nil && s.current != nil {
		s.published = make(chan struct{})
		s.wake()
	}
	published := s.published
	s.mu.Unlock()
	if published != nil {
		select {
		case <-published:
		case <-ctx.Done():
		}
	}
	return next, changed, err
}

func (s *Store) apply(update document.Bundle, how Change) (next *document.Config, changed bool, err error) {
	if s.dir == "" {
		return nil, false, fmt.Errorf("%w: the STATE partition is not mounted", ErrStorage)
	}
	if next, changed, err = document.Accept(s.current, update); !changed {
		return next, false, err
	}
	kept, err := s.toKeep(next, update, how)
	if err == nil {
		err = s.prepare(s.dir, next, how.DryRun)
	}
	if err != nil {
		return nil, false, err
	}
	again := kept != next && s.holds(next.Settings) && s.changes.Pending.Staged == how.Stage
	if changed = kept != s.current || !again; how.DryRun {
		return next, changed, nil
	}
	if kept != s.current {
		err = s.commit(s.dir, kept, how.Origin)
	}
	if err == nil && kept != next && !again {
		err = s.hold(next, how)
	}
	return next, changed, err
}

// toKeep returns what is kept at once: next, or else its trust and secrets with the present settings.
func (s *Store) toKeep(next *document.Config, update document.Bundle, how Change) (*document.Config, error) {
	switch generation := next.Settings.Generation; {
	case s.current == nil && how.pends():
		return nil, errors.New("the node is blank, so it has no settings to go on with or back to; leave out --mode")
	case s.current == nil, generation == s.current.Settings.Generation:
		return next, nil
	case generation <= s.changes.Highest && !s.holds(next.Settings):
		return nil, fmt.Errorf("the settings document is older than the node's: generation %d, and the node has tried or staged %d; render it again from the current cluster file, with an osctl of the node's release",
			generation, s.changes.Highest)
	case !how.pends():
		return next, nil
	case !slices.Equal(next.Settings.Spec.Roles.Sorted(), s.current.Settings.Spec.Roles.Sorted()):
		return nil, errors.New("a change of roles can be neither tried nor staged, as the rest of the cluster acts on it; leave out --mode")
	}
	update.Settings = nil
	kept, _, err := document.Accept(s.current, update)
	if err != nil {
		return nil, fmt.Errorf("the node could not go back to its present settings, as %s; apply the change of trust or secrets by itself first", cause(err))
	}
	return kept, nil
}

// holds reports whether these very settings are pending.
func (s *Store) holds(settings document.Settings) bool {
	if s.changes.Pending == nil {
		return false
	}
	held, err := document.Peek[document.Settings](s.changes.Pending.Settings)
	return err == nil && reflect.DeepEqual(held, settings)
}

// commit makes next the config that the node keeps.
func (s *Store) commit(dir string, next *document.Config, origin string) error {
	was := s.current
	if err := s.save(dir, next); err != nil {
		return err
	}
	switch generation := next.Settings.Generation; {
	case was == nil:
		// A node that lost its config starts afresh, whatever else STATE still holds.
		s.changes, _ = changesFile(dir).Load()
		s.settle(dir, changes{})
	case generation != was.Settings.Generation:
		s.replacePending(dir, generation)
		s.settle(dir, changes{Highest: s.changes.Highest})
	case s.changes.Pending != nil:
		// The new trust may have dropped their signer.
		if _, err := s.openPending(); err != nil {
			s.undo(dir, cause(err))
		}
	}
	record(dir, Record{Outcome: Applied, Origin: origin}.of(next))
	return nil
}
