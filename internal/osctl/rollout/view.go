package rollout

import (
	"errors"
	"slices"

	"github.com/keelson-os/keelson/internal/artifact"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Node is one look at a node of the cluster file.
type Node struct {
	Name  string
	Roles config.Roles
	// Err is why Status and Slots are nil.
	Err    error
	Status *machinev1.StatusResponse
	Slots  *upgradev1.SlotsResponse
}

func (n Node) blank() bool { return errors.Is(n.Err, client.ErrBlank) }

func (n Node) runs(r artifact.Release) bool {
	return n.Err == nil && n.Slots.GetRunning().GetRootHash() == r.RootHash
}

// holds reports whether the idle slot has the whole of a release.
func (n Node) holds(r artifact.Release) bool {
	state := n.Slots.GetIdleState()
	return n.Slots.GetIdle().GetRootHash() == r.RootHash &&
		state != upgradev1.IdleState_IDLE_STATE_UNSPECIFIED && state != upgradev1.IdleState_IDLE_STATE_PARTIAL
}

func (n Node) activated(r artifact.Release) bool {
	return n.holds(r) && n.Slots.GetIdleState() == upgradev1.IdleState_IDLE_STATE_ACTIVATED
}

// pending reports whether the node has yet to boot a release. A blank one is apply-config's.
func (n Node) pending(r artifact.Release) bool { return !n.blank() && !n.runs(r) }

// View is one look at the whole cluster.
type View struct {
	// Nodes are in the order of their names.
	Nodes []Node
	// Survey is nil if no server answered, and SurveyErr then says why.
	Survey    *rolloutv1.SurveyResponse
	SurveyErr error
}

func (v View) node(name string) Node {
	return v.Nodes[slices.IndexFunc(v.Nodes, func(n Node) bool { return n.Name == name })]
}

func named[T interface{ GetName() string }](all []T, name string) (found T) {
	if i := slices.IndexFunc(all, func(item T) bool { return item.GetName() == name }); i >= 0 {
		found = all[i]
	}
	return found
}

func (v View) member(name string) *rolloutv1.Member { return named(v.Survey.GetMembers(), name) }

func (v View) kubernetes(name string) *rolloutv1.KubernetesNode {
	return named(v.Survey.GetNodes(), name)
}

func (v View) joined(name string) bool { return slices.Contains(v.Survey.GetJoined(), name) }

func (v View) ready() (names []string) {
	for _, n := range v.Nodes {
		if n.Status.GetReady() {
			names = append(names, n.Name)
		}
	}
	return names
}

// drains is false for the only Node, whose pods have nowhere to go.
func (v View) drains(name string) bool {
	return v.kubernetes(name) != nil && len(v.Survey.GetNodes()) > 1
}

func (v View) voters() (count int) {
	for _, m := range v.Survey.GetMembers() {
		if !m.GetLearner() {
			count++
		}
	}
	return count
}

// forces reports whether the node cannot reboot without costing quorum.
func (v View) forces(name string) bool { return v.member(name) != nil && v.voters() == 2 }

// interrupted reports whether a run ended while it was moving nodes.
func (v View) interrupted() bool { return len(v.Survey.GetRecord().GetMoving()) > 0 }
