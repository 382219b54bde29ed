package config

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// changes is what the node knows of settings other than those that it keeps.
type changes struct {
	// Highest is the highest generation that was ever tried or staged.
	Highest uint64   `json:"highest,omitempty"`
	Pending *pending `json:"pending,omitempty"`
	// Undone is the last generation that was given up, until other settings are taken.
	Undone uint64 `json:"undone,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// pending settings are staged, or else on trial.
type pending struct {
	Generation uint64            `json:"generation"`
	Settings   document.Envelope `json:"settings"`
	Origin     string            `json:"origin,omitempty"`
	Staged     bool              `json:"staged,omitempty"`
	Terms      Terms             `json:"terms,omitzero"`
	Known      []string          `json:"known,omitempty"`
}

func changesFile(dir string) statefile.File[changes] {
	return statefile.File[changes]{Path: filepath.Join(dir, "changes.json"), Version: 1}
}

// thisBoot lies in memory. It tells a restart of machined from a boot.
type thisBoot struct {
	Pending uint64 `json:"pending"`
	Resumed bool   `json:"resumed,omitempty"`
}

func (s *Store) bootFile() statefile.File[thisBoot] {
	return statefile.File[thisBoot]{Path: filepath.Join(s.runDir, "pending-config.json"), Version: 1}
}

// openPending verifies the pending settings against today's trust.
func (s *Store) openPending() (*document.Config, error) {
	bundle := s.current.Bundle
	bundle.Settings = s.changes.Pending.Settings
	return document.Open(bundle)
}

// resume deals with the settings that an earlier machined has left pending.
func (s *Store) resume(dir string) {
	var err error
	if s.changes, err = changesFile(dir).Load(); err != nil {
		slog.Warn("tried and staged settings are lost", "error", err)
	}
	p := s.changes.Pending
	if p == nil {
		return
	}
	boot, _ := s.bootFile().Load() // One that cannot be read is as after a boot.
	next, err := s.openPending()
	switch sameBoot := boot.Pending == p.Generation; {
	case p.Generation <= s.current.Settings.Generation:
		s.settle(dir, changes{Highest: s.changes.Highest})
	case err != nil:
		s.undo(dir, cause(err))
	case p.Staged && !sameBoot:
		s.keep(dir)
	case p.Staged:
	case !sameBoot:
		s.undo(dir, "the node went down during the trial")
	case boot.Resumed || s.bootFile().Save(thisBoot{p.Generation, true}) != nil:
		s.undo(dir, "machined kept restarting during the trial")
	default:
		s.beginTrial(next)
	}
}

// hold stores settings beside the kept ones, and starts their trial unless they are staged.
func (s *Store) hold(next *document.Config, how Change) error {
	p := &pending{Generation: next.Settings.Generation, Settings: next.Bundle.Settings, Origin: how.Origin, Staged: how.Stage, Terms: how.Terms}
	if s.trial != nil {
		// What the last trial has broken is still to be mended.
		p.Known = s.trial.known
	} else {
		for _, w := range s.graph.Waiting() {
			p.Known = append(p.Known, w.Reason)
		}
	}
	held := changes{Highest: p.Generation, Pending: p}
	err := s.bootFile().Save(thisBoot{Pending: p.Generation})
	if err == nil {
		err = changesFile(s.dir).Save(held)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrStorage, err)
	}
	s.replacePending(s.dir, p.Generation)
	s.changes = held
	outcome := Staged
	if !p.Staged {
		outcome = Tried
		s.beginTrial(next)
	}
	record(s.dir, Record{Outcome: outcome, Origin: p.Origin}.of(next))
	slog.Info(string(outcome)+" settings", "generation", p.Generation)
	return nil
}

func (s *Store) beginTrial(next *document.Config) {
	p, now := s.changes.Pending, time.Now()
	s.trial, s.tried = &trial{Terms: p.Terms, known: p.Known, began: now, contact: now}, next.Settings
}

// running returns the config for the controllers. The cluster never hears of
// tried settings, as it could not forget them. So their labels and taints wait
// too, which also spares the pods that a taint would evict for good.
func (s *Store) running() *document.Config {
	if s.trial == nil {
		return s.current
	}
	cfg := *s.current
	cfg.Settings, cfg.Fallback = s.tried, &s.current.Settings
	cfg.Settings.Spec.Labels, cfg.Settings.Spec.Taints = cfg.Fallback.Spec.Labels, cfg.Fallback.Spec.Taints
	return &cfg
}

// review ends the trial, if it is time to.
func (s *Store) review(tx *graph.Tx) {
	if s.trial == nil {
		return
	}
	tx.After(trialPoll)
	// A node on its way down waits for less and less.
	if s.graph.TearingDown() {
		return
	}
	settled, waits := s.published == nil && s.graph.Settled(), s.graph.Waiting()
	if keep, reason := s.trial.judge(time.Now(), settled && s.graph.Settled(), waits); keep {
		s.keep(s.dir)
	} else if reason != "" {
		s.undo(s.dir, reason)
	}
}

func (s *Store) keep(dir string) {
	next, err := s.openPending()
	if err == nil {
		err = s.commit(dir, next, s.changes.Pending.Origin)
	}
	if err != nil {
		s.undo(dir, cause(err))
	}
}

func (s *Store) undo(dir, reason string) {
	generation := s.changes.Pending.Generation
	slog.Warn("undid settings", "generation", generation, "reason", reason)
	s.recordUndone(dir, reason)
	s.settle(dir, changes{Highest: s.changes.Highest, Undone: generation, Reason: reason})
}

// replacePending notes that settings of the given generation take the place of any pending ones.
func (s *Store) replacePending(dir string, generation uint64) {
	if p := s.changes.Pending; p != nil && p.Generation != generation {
		s.recordUndone(dir, fmt.Sprintf("generation %d took its place", generation))
	}
	s.trial, s.tried = nil, document.Settings{}
}

func (s *Store) recordUndone(dir, reason string) {
	r := Record{Outcome: Undone, Reason: reason, Origin: s.changes.Pending.Origin}.of(s.current)
	r.Generation, r.Settings = s.changes.Pending.Generation, s.changes.Pending.Settings
	record(dir, r)
}

// settle leaves nothing pending. That holds even on a full disk, since the
// next boot drops a trial, and staged settings that were overtaken, by itself.
func (s *Store) settle(dir string, next changes) {
	s.trial, s.tried = nil, document.Settings{}
	if next == s.changes {
		return
	}
	s.changes = next
	if err := errors.Join(changesFile(dir).Save(next), s.bootFile().Save(thisBoot{})); err != nil {
		slog.Warn("cannot note what became of the settings", "error", err)
	}
}

// Confirm takes word that osctl reaches the node. It fails unless the generation is on trial, or was kept.
func (s *Store) Confirm(generation uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.trial != nil && s.tried.Generation == generation:
		s.trial.contact = time.Now()
		s.wake()
	case s.changes.Undone == generation && generation != 0:
		return fmt.Errorf("generation %d was already undone: %s", generation, s.changes.Reason)
	case s.current == nil || s.current.Settings.Generation != generation:
		return fmt.Errorf("generation %d is not on trial; see what became of it with: osctl history", generation)
	}
	return nil
}

// State is how the node's settings stand. Its numbers are generations, and zero is none.
type State struct {
	// Config is the one that the controllers were given with this state.
	Config                         *document.Config
	Highest, Tried, Staged, Undone uint64
	// Unconfirmed is set if the trial needs Confirm.
	Unconfirmed bool
	// Reason is why Undone was.
	Reason string
	// Pending holds what is tried or staged.
	Pending document.Envelope
}

// State returns nil on a blank node.
func (s *Store) State() *State { return s.state.Load() }

func (s *Store) describe(running *document.Config) *State {
	state := &State{Config: running, Highest: max(s.changes.Highest, s.current.Settings.Generation), Undone: s.changes.Undone, Reason: s.changes.Reason}
	switch p := s.changes.Pending; {
	case p == nil:
	case p.Staged:
		state.Staged, state.Pending = p.Generation, p.Settings
	default:
		state.Tried, state.Pending, state.Unconfirmed = p.Generation, p.Settings, p.Terms.Confirm > 0
	}
	return state
}
