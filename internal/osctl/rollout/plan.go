package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// Blocker is a reason not to begin.
type Blocker struct {
	// Node is empty if it is about the whole cluster.
	Node   string `json:"node,omitempty"`
	Reason string `json:"reason"`
	// final is set if waiting does not help.
	final bool
}

func (b Blocker) Error() string {
	if b.Node == "" {
		return b.Reason
	}
	return b.Node + ": " + b.Reason
}

// Plan is what a rollout would do to the cluster as it is.
type Plan struct {
	// Waves are the nodes that reboot together, in order.
	Waves [][]string `json:"waves"`
	// OneWay lists the steps that cannot be undone.
	OneWay   []string  `json:"oneWay"`
	Warnings []string  `json:"warnings"`
	Blockers []Blocker `json:"blockers"`
}

func (p *Plan) blocks(node string) bool {
	return slices.ContainsFunc(p.Blockers, func(b Blocker) bool { return b.Node == node })
}

func (p *Plan) hopeless() bool {
	return slices.ContainsFunc(p.Blockers, func(b Blocker) bool { return b.final })
}

func (p *Plan) err() error {
	var errs []error
	for _, b := range p.Blockers {
		errs = append(errs, b)
	}
	return errors.Join(errs...)
}

// access plans only what needs no goal: whether the nodes can be upgraded at all.
func access(v View) Plan {
	p := Plan{Waves: [][]string{}, OneWay: []string{}, Warnings: []string{}, Blockers: []Blocker{}}
	for _, n := range v.Nodes {
		switch {
		case n.blank():
			p.Warnings = append(p.Warnings, n.Name+" is blank, and is left out; osctl apply-config gives it the cluster file's image")
		case n.Err != nil:
			p.Blockers = append(p.Blockers, Blocker{n.Name, client.Message(n.Err), reach.Refused(n.Err)})
		case n.Slots.GetUnsupported() != "":
			p.Blockers = append(p.Blockers, Blocker{n.Name, "cannot change its image: " + n.Slots.GetUnsupported(), true})
		}
	}
	if !slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Roles.Server() && !n.blank() }) {
		p.Blockers = append(p.Blockers, Blocker{"", "there is no cluster yet; set image in the cluster file, and run: osctl apply-config", true})
	} else if v.Survey == nil {
		p.Blockers = append(p.Blockers, Blocker{Reason: "no server can speak for the cluster: " + client.Message(v.SurveyErr)})
	}
	return p
}

// MakePlan says what a rollout would do, and what keeps it from beginning.
func MakePlan(v View, g Goal) Plan {
	p := access(v)
	p.Waves = append(p.Waves, order(v, g)...)
	for _, n := range v.Nodes {
		if !p.blocks(n.Name) && n.pending(g.Release) {
			p.checkNode(v, g, n)
		}
	}
	if v.Survey == nil {
		return p
	}
	if _, awaited := Next(v, g); awaited != "" {
		p.Blockers = append(p.Blockers, Blocker{Reason: "the rollout would wait for " + awaited})
	}
	p.warn(v, g)
	return p
}

func (p *Plan) checkNode(v View, g Goal, n Node) {
	// A node that has never joined has stored nothing that a release could misread.
	if v.Survey == nil || v.joined(n.Name) {
		oneWay, err := artifact.Skew(slot.ReleaseOf(n.Slots.GetRunning()), g.Release)
		if err != nil {
			p.Blockers = append(p.Blockers, Blocker{n.Name, strings.ReplaceAll(err.Error(), "\n", "; "), true})
			return
		}
		if oneWay != "" && !slices.Contains(p.OneWay, oneWay) {
			p.OneWay = append(p.OneWay, oneWay)
		}
	}
	switch obstacle := v.kubernetes(n.Name).GetObstacle(); {
	case n.Slots.GetOnTrial():
		p.Blockers = append(p.Blockers, Blocker{Node: n.Name, Reason: "it has " + n.Slots.GetRunning().GetVersion() + " on trial; wait for that to end"})
	case g.Rollback && !n.holds(g.Release):
		p.Blockers = append(p.Blockers, Blocker{n.Name, fmt.Sprintf("its other slot does not hold %s; go back with: osctl upgrade --image FILE|REF", g.Release.Version), true})
	case obstacle != "" && v.drains(n.Name) && !v.interrupted():
		// After an interruption, the budget may be waiting for a node that only this run will uncordon.
		p.Blockers = append(p.Blockers, Blocker{Node: n.Name, Reason: obstacle})
	}
}

func (p *Plan) warn(v View, g Goal) {
	if slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.pending(g.Release) && v.forces(n.Name) }) {
		p.Warnings = append(p.Warnings, "etcd has two members, so it has no quorum, and Kubernetes is down, while either reboots; a third would avoid that")
	}
	for _, n := range v.Nodes {
		if failure := n.Slots.GetFailure(); n.pending(g.Release) && failure.GetRelease().GetRootHash() == g.Release.RootHash {
			p.Warnings = append(p.Warnings, n.Name+" tries this image again, which failed there before: "+failure.GetReason())
		}
		if n.pending(g.Release) && n.Status.GetConfig().GetStaged() != 0 {
			p.Warnings = append(p.Warnings, n.Name+" also takes its staged settings, which a fallback does not undo")
		}
	}
	for _, name := range v.Survey.GetJoined() {
		if !slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Name == name }) {
			p.Warnings = append(p.Warnings, name+" is in the cluster but not in the cluster file, and keeps its image")
		}
	}
}

// Previous chooses the release that a rollback returns to. It is the same for
// all nodes, so those that are back already stay where they are.
func Previous(v View) (artifact.Release, error) {
	last := v.Survey.GetRecord()
	resumes := last.GetRollback() && !last.GetFinished()
	var found []artifact.Release
	for _, n := range v.Nodes {
		running, idle := slot.ReleaseOf(n.Slots.GetRunning()), slot.ReleaseOf(n.Slots.GetIdle())
		switch {
		case resumes && running.RootHash == last.GetRootHash():
			return running, nil
		case resumes && idle.RootHash == last.GetRootHash():
			return idle, nil
		case n.Slots.GetIdleState() == upgradev1.IdleState_IDLE_STATE_PREVIOUS && !slices.Contains(found, idle):
			found = append(found, idle)
		}
	}
	// Where the last rollout was heading is no place to return to.
	found = slices.DeleteFunc(found, func(r artifact.Release) bool {
		return r.RootHash == last.GetRootHash() && slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.runs(r) })
	})
	if len(found) == 0 {
		return artifact.Release{}, errors.New("no node holds a previous image: none was upgraded, or staging or a step that cannot be undone has removed it; name one with: osctl upgrade --image FILE|REF")
	}
	// A node that came late has the image of its medium in its other slot.
	lacking := func(r artifact.Release) int {
		return len(slices.DeleteFunc(slices.Clone(v.Nodes), func(n Node) bool { return n.runs(r) || n.holds(r) }))
	}
	return slices.MinFunc(found, func(a, b artifact.Release) int { return lacking(a) - lacking(b) }), nil
}
