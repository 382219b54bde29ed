package clock

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/statefile"
)

const saveEvery = time.Hour

// boot is what has happened to the clock in this boot. It outlasts machined: to
// the next one, a clock that was set to its bound would look fine.
type boot struct {
	resources.ClockTrust
	// Bounded is set once the clock was held against Bound, when it showed Started.
	Bounded bool      `json:"bounded"`
	Bound   time.Time `json:"bound"`
	Started time.Time `json:"started"`
	// Doubted means that Started cannot be true.
	Doubted bool `json:"doubted"`
}

// savedFile is on STATE so that a reset forgets it.
func savedFile(state resources.VolumeStatus) statefile.File[time.Time] {
	return statefile.File[time.Time]{Path: filepath.Join(state.Path, "clock.json"), Version: 1}
}

// note makes next the truth for this machined and any after it.
func (k *keeper) note(next boot) error {
	if err := k.bootFile.Save(next); err != nil {
		return err
	}
	k.boot = &next
	return nil
}

// bound holds the clock against its lower bound, once in a boot, unless NTP came first.
func (k *keeper) bound(r graph.Reader) error {
	if k.boot.Bounded || k.boot.Synced {
		return nil
	}
	state, err := resources.Volume.NeedID(r, layout.PartitionState)
	if err != nil {
		return err
	}
	next := *k.boot
	if next.Bound, err = savedFile(state).Load(); err != nil {
		slog.Warn("the last time saved is lost", "error", err)
	}
	if next.Bound.Before(k.asker.built) {
		next.Bound = k.asker.built
	}
	now := k.system.now().UTC()
	move, doubted := judge(now, next.Bound)
	if !next.Doubted {
		next.Started, next.Doubted = now, doubted
	}
	if move != 0 {
		// The doubt is noted before its evidence goes.
		if err := k.note(next); err != nil {
			return err
		}
		if err := k.system.step(move); err != nil {
			return fmt.Errorf("setting the clock: %w", err)
		}
		slog.Warn("set the clock to its lower bound", "from", now, "to", next.Bound)
	}
	next.Bounded = true
	return k.note(next)
}

// save keeps the present time as the next boot's bound. The node can do without,
// so a failure is only logged.
func (k *keeper) save(r graph.Reader) {
	state, mounted := resources.Volume.GetID(r, layout.PartitionState)
	// A blank node's hardware clock may be ahead, and about to be put right.
	_, configured := resources.Settings.Get(r)
	if mounted && (k.boot.Synced || k.boot.Bounded && configured) {
		if err := savedFile(state).Save(k.system.now().UTC()); err != nil {
			slog.Warn("cannot save the time", "error", err)
		}
		k.nextSave = time.Now().Add(saveEvery)
	}
}
