package apply

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// node is what a run knows about one node of the file.
type node struct {
	// These never change, and are shared with the node's goroutine.
	name     string
	docs     project.Documents
	selected bool
	link     *link
	outbox   chan []*machinev1.ApplyConfigRequest

	// seen is set after the first attempt to reach the node.
	seen bool
	// sight is empty between a delivery and the next look.
	sight sight
	// heard is when the node last answered, or when the run began.
	heard  time.Time
	update update
	method method
	// base is the generation that the node kept when this run met it, or last saw it match the file.
	base uint64
	// wasReady is set once this run has seen the node ready.
	wasReady bool

	// tried is the generation whose trial this run follows.
	tried uint64
	// undone is why the node gave that up, which the run learnt at undoneAt.
	undone   error
	undoneAt time.Time
	// risked is set once this run has sent settings that may break the node.
	risked bool

	// raises counts the updates that were only for the revision of the manifests and charts.
	raises int

	// busy is set while a delivery is under way.
	busy bool
	// setback is why the last delivery failed.
	setback error
	// matched is set once the node was seen with the file's settings.
	matched bool
	// disturbed is explained at turn.
	disturbed bool
	// imaged is set once this run has begun to change the blank node's image.
	imaged bool
	// claimed and changed say what this run did.
	claimed, changed bool
}

func (n *node) roles() config.Roles { return n.docs.Settings.Spec.Roles }

func (n *node) answers() bool { return n.sight.blank || n.sight.have != nil }

// current reports whether the node's status describes the config that it holds.
func (n *node) current() bool {
	have := n.sight.have
	return have != nil && n.sight.status.GetGeneration() >= have.settings.Generation && proto.Equal(n.sight.status.GetConfig(), have.state)
}

func (n *node) ready() bool { return n.current() && n.sight.status.GetReady() }

// steady reports whether the node takes its update as a ready one. One that was
// ready may be out of breath only from another's change.
func (n *node) steady() bool {
	return n.ready() || n.wasReady && !n.changed && !n.update.empty() && !n.connects()
}

func (n *node) connects() bool {
	return !n.update.newLinks && (n.update.newServers || !n.update.edited)
}

// done does not ask that a node be ready if its settings are only staged.
func (r *run) done(n *node) bool {
	return n.update.empty() && (n.ready() || r.Mode == Staged && n.current()) && !r.deploying(n)
}

func (n *node) saw(s sight) {
	// A look that began before the delivery is out of date.
	if n.busy {
		return
	}
	n.seen, n.sight, n.imaged = true, s, n.imaged || errors.Is(s.err, errImaging)
	if s.err == nil {
		n.heard = time.Now()
	}
	if s.blank {
		n.matched, n.base, n.tried = false, 0, 0
	}
}

func (n *node) send(requests []*machinev1.ApplyConfigRequest) {
	n.disturbed = n.disturbed || n.steady() && n.method.way != staged
	n.claimed, n.changed = n.claimed || n.sight.blank, true
	if n.update.revises {
		n.raises++
	}
	if n.method.onTrial() {
		n.tried, n.risked = n.update.Settings.Generation, true
	}
	n.busy, n.sight, n.update = true, sight{}, update{}
	n.outbox <- requests
}

func (n *node) delivered(err error) { n.busy, n.setback = false, err }

func (n *node) turn() turn {
	pending := !n.update.empty()
	// One that is to stop being a server still is one.
	wasServer := n.sight.have != nil && n.sight.have.settings.Spec.Roles.Server()
	return turn{
		name: n.name, server: n.roles().Server() || wasServer, etcd: n.roles().Has(config.RoleEtcd),
		ready: n.steady(), pending: pending, connects: n.connects(),
		// Settings can also break a node some time after it has kept them.
		disturbed: n.disturbed || n.risked && n.wasReady && !pending && !n.ready(),
		lagging:   n.selected && !n.changed && !pending && n.sight.have != nil && !n.ready(),
	}
}

// waitingFor completes the words "waiting for".
func (n *node) waitingFor() string {
	switch {
	case n.sight.err != nil:
		return reach.WaitingFor(nil, n.sight.err)
	case n.setback != nil:
		return "it to take its config: " + client.Message(n.setback)
	case !n.seen:
		return "it to answer"
	case !n.update.empty():
		return "its turn"
	case !n.current():
		return "it to take up its config"
	case n.ready() && n.sight.have.settings.Deploy != nil:
		return cmp.Or(strings.Join(n.sight.deployed().GetPending(), ", "), "its "+deployStep)
	}
	return reach.WaitingFor(n.sight.status, nil)
}
