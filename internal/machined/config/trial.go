package config

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

const (
	// soak is how long a node has to stay well. It spans the gaps between one wait and the next.
	soak = 2 * time.Second
	// trialPoll paces the looks at the graph, during a trial only.
	trialPoll = 200 * time.Millisecond
)

// Terms say what tried settings have to achieve. With none, settings are not tried.
type Terms struct {
	// Confirm, if not zero, is how long the node goes on without word from osctl.
	Confirm time.Duration `json:"confirm,omitempty"`
	// Ready, if not zero, is how long it may wait for what it did not wait for before.
	Ready time.Duration `json:"ready,omitempty"`
}

// trial decides whether tried settings stay.
type trial struct {
	Terms
	// known is what the node waited for before, which is not the settings' fault.
	known []string
	// contact is when osctl last confirmed, or else when the trial began.
	began, contact time.Time
	// well is when the node was first seen to have acted on the settings without harm.
	well time.Time
}

// judge takes one look at the graph. Only one that has settled says anything
// about these settings. The trial goes on while both results are zero.
func (t *trial) judge(now time.Time, settled bool, waits []graph.Wait) (keep bool, undo string) {
	harm, undo := t.harm(now, settled, waits)
	switch {
	case undo != "":
		return false, undo
	case harm:
		t.well = time.Time{}
	case settled && t.well.IsZero():
		t.well = now
	}
	// An earlier confirmation may have come over an address that has gone since.
	proven := t.well.Add(soak)
	if settled && !t.well.IsZero() && !now.Before(proven) && (t.Confirm == 0 || !t.contact.Before(proven)) {
		return true, ""
	}
	if t.Confirm > 0 && now.Sub(t.contact) > t.Confirm {
		return false, fmt.Sprintf("osctl did not reach the node to confirm it within %s", t.Confirm)
	}
	return false, ""
}

func (t *trial) harm(now time.Time, settled bool, waits []graph.Wait) (harm bool, undo string) {
	waits = slices.DeleteFunc(slices.Clone(waits), func(w graph.Wait) bool { return slices.Contains(t.known, w.Reason) })
	if len(waits) == 0 || t.Ready == 0 {
		return false, ""
	}
	if i := slices.IndexFunc(waits, func(w graph.Wait) bool { return w.Fault }); i >= 0 && settled {
		return true, waits[i].Reason
	}
	switch {
	case now.Sub(t.began) <= t.Ready:
		return true, ""
	case len(t.known) > 0:
		// The node was not ready before either, and may have come a step nearer.
		return false, ""
	}
	return true, fmt.Sprintf("after %s the node was still waiting for %s", t.Ready, waits[0].Reason)
}
