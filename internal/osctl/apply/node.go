package apply

import (
	"errors"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// node is what a run knows about one node of the file.
type node struct {
	// These never change, and are shared with the node's goroutine.
	name     string
	docs     project.Documents
	selected bool
	link     *link
	outbox   chan document.Bundle

	// seen is set after the first attempt to reach the node.
	seen bool
	// sight is empty between a delivery and the next look.
	sight sight
	// heard is when the node last answered, or when the run began.
	heard  time.Time
	update update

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
	return n.sight.have != nil && n.sight.status.GetGeneration() >= n.sight.have.settings.Generation
}

func (n *node) ready() bool { return n.current() && n.sight.status.GetReady() }

func (n *node) done() bool { return n.ready() && n.update.empty() }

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
		n.matched = false
	}
}

func (n *node) send(bundle document.Bundle) {
	n.claimed, n.changed = n.claimed || n.sight.blank, true
	n.disturbed = n.disturbed || n.ready()
	n.busy, n.sight, n.update = true, sight{}, update{}
	n.outbox <- bundle
}

func (n *node) delivered(err error) { n.busy, n.setback = false, err }

func (n *node) turn() turn {
	pending := !n.update.empty()
	// One that is to stop being a server still is one.
	wasServer := n.sight.have != nil && n.sight.have.settings.Spec.Roles.Server()
	return turn{
		name: n.name, server: n.roles().Server() || wasServer, etcd: n.roles().Has(config.RoleEtcd),
		ready: n.ready(), pending: pending, disturbed: n.disturbed,
		connects: !n.update.newLinks && (n.update.newServers || !n.update.edited),
		lagging:  n.selected && !n.changed && !pending && n.sight.have != nil && !n.ready(),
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
	}
	return reach.WaitingFor(n.sight.status, nil)
}
