package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/membership"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	disruptionKey = "/keelson/disruption"
	// turnPatience is how long a caller waits for a holder that is just finishing.
	turnPatience = 5 * time.Second
)

// holder is the value of the disruption key.
type holder struct {
	Version int `json:"version"`
	// Node is the one whose member is stopped, and By the one that stops it.
	Node   string `json:"node"`
	By     string `json:"by"`
	Reason string `json:"reason"`
}

func (h holder) refusal() error {
	if h.Reason == configChange {
		return membership.Refusal(fmt.Sprintf("%s is not back from %s, and only one server may be disturbed at a time.\nWait for it, or remove it: osctl remove %[1]s", h.Node, h.Reason))
	}
	return membership.Refusal(fmt.Sprintf("etcd's member %s was stopped for %s and is not back, and only one may be stopped at a time.\nWait for it, or remove it: osctl remove %s",
		h.Node, h.Reason, h.Node))
}

// Disruptions lets one healthy voter at a time be stopped on purpose. The key
// has no time-out. It goes when its member is healthy again, or gone.
type Disruptions struct {
	graph   *graph.Graph
	clients *Clients

	mu sync.Mutex
	// pending counts this process's disruptions that may not have taken effect
	// yet. While there are any, a healthy member does not mean that it is back.
	pending int
	wake    func()
}

// NewDisruptions returns the keeper of the key.
func NewDisruptions(g *graph.Graph, clients *Clients) *Disruptions {
	return &Disruptions{graph: g, clients: clients, wake: func() {}}
}

// Stop clears the way to stop this node's member for a while. The caller calls
// done once the member has stopped, or will not. It is nil after a refusal.
func (d *Disruptions) Stop(ctx context.Context, self, reason string, unavoidable bool) (done func(), err error) {
	if votes, err := d.votes(ctx, self); err != nil {
		return nil, err
	} else if !votes {
		return func() {}, nil
	}
	_, done, err = d.begin(ctx, self, reason, func(members membership.Members) error {
		// It has just said that it votes, however slow its next answer was.
		for i := range members {
			members[i].Healthy = members[i].Healthy || members[i].Name == self
		}
		return members.MayStop(self, unavoidable)
	})
	return done, err
}

// votes says no only on evidence that the node's member is part of no quorum,
// and so can cost none. A slow answer is no such evidence.
func (d *Disruptions) votes(ctx context.Context, self string) (bool, error) {
	process, _ := resources.Service.GetID(d.graph, resources.Etcd)
	if process.PID == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := d.clients.status(ctx, self)
	switch _, read := OwnSeat.Get(d.graph); {
	case err == nil:
		return !status.IsLearner && status.Leader != 0, nil
	case read && !process.Healthy:
		// etcd serves no client until it has first been part of a quorum.
		return false, nil
	}
	return false, membership.Refusal("etcd runs here but does not answer, so its quorum cannot be checked.\nTry again, or pass --force")
}

// begin takes the key, and only then checks quorum, so that no other
// disruption can come between the check and the act.
func (d *Disruptions) begin(ctx context.Context, node, reason string, allowed func(membership.Members) error) (membership.Members, func(), error) {
	d.count(1)
	done := sync.OnceFunc(func() { d.count(-1) })
	var members membership.Members
	err := d.take(ctx, node, reason)
	// A full etcd cannot store the key, and needs restarts to be mended.
	if err == nil || errors.Is(err, errFull) {
		members, err = d.clients.Observe(ctx)
	}
	if err == nil {
		err = allowed(members)
	}
	if err != nil {
		done()
		return nil, nil, err
	}
	return members, done, nil
}

func (d *Disruptions) count(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending += change
	d.wake()
}

func (d *Disruptions) take(ctx context.Context, node, reason string) error {
	cfg, _ := resources.Config.Get(d.graph)
	value, err := json.Marshal(holder{Version: 1, Node: node, By: cfg.Settings.Node, Reason: reason})
	if err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(eagerPoll) {
		held, revision, err := d.read(ctx)
		if err != nil {
			return err
		}
		if revision == 0 || held.Node == node {
			swapped, err := d.swap(ctx, revision, clientv3.OpPut(disruptionKey, string(value)))
			if again := errors.Is(err, ErrInterrupted) && time.Since(start) < callTimeout; swapped || err != nil && !again {
				return err
			}
		} else if time.Since(start) > turnPatience {
			return held.refusal()
		}
	}
}

// read returns revision 0 if the key is free.
func (d *Disruptions) read(ctx context.Context) (held holder, revision int64, err error) {
	client, err := d.clients.Cluster()
	if err != nil {
		return held, 0, ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	got, err := client.Get(ctx, disruptionKey)
	if err != nil {
		return held, 0, ErrNoQuorum
	}
	if len(got.Kvs) == 0 {
		return held, 0, nil
	}
	return held, got.Kvs[0].ModRevision, json.Unmarshal(got.Kvs[0].Value, &held)
}

func (d *Disruptions) swap(ctx context.Context, revision int64, op clientv3.Op) (bool, error) {
	client, err := d.clients.Cluster()
	if err != nil {
		return false, ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(disruptionKey), "=", revision)).Then(op).Commit()
	if err != nil {
		return false, WriteFailure(err)
	}
	return result.Succeeded, nil
}

func (d *Disruptions) controller() graph.Controller {
	return graph.Controller{
		Name:      "etcd-disruption",
		Inputs:    graph.Kinds{resources.Config, resources.Balancer, resources.Records, resources.Trial, Local},
		Reconcile: d.release,
		// A node on its way down must not take its member for one that is back.
		Stop: func(context.Context, *graph.Tx) error { return nil },
	}
}

// release never waits: other controllers say so when etcd is out of reach.
func (d *Disruptions) release(ctx context.Context, tx *graph.Tx) error {
	d.mu.Lock()
	d.wake = tx.Wake
	d.mu.Unlock()
	cfg, configured := resources.Config.Get(tx)
	if balancer, _ := resources.Balancer.GetID(tx, resources.Etcd); !configured || len(balancer.Healthy) == 0 {
		return nil
	}
	held, revision, err := d.read(ctx)
	if revision == 0 && err == nil {
		// Whoever takes the key also gives it back, so there is no hurry to see that.
		tx.After(30 * idlePoll)
		return nil
	}
	tx.After(idlePoll)
	// The order matters. A disruption that begins after this look at pending
	// rewrites the key, and one that ended before it has stopped its member.
	d.mu.Lock()
	idle := d.pending == 0
	d.mu.Unlock()
	if revision == 0 {
		return nil
	}
	records, _ := resources.Records.Get(tx)
	// A member on trial may yet reboot to fall back, so it is not back for good.
	trial, known := resources.Trial.Get(tx)
	proven := known && (!trial.OnTrial || held.Node != cfg.Settings.Node)
	ours := (held.By == cfg.Settings.Node && idle && proven) || records[held.By].Removed
	if d.over(ctx, held, ours) {
		if freed, _ := d.swap(ctx, revision, clientv3.OpDelete(disruptionKey)); freed {
			slog.Info("released the disruption key", "node", held.Node)
		}
	}
	return nil
}

func (d *Disruptions) over(ctx context.Context, held holder, ours bool) bool {
	members, err := d.clients.List(ctx)
	m, listed := members.Named(held.Node)
	if held.Reason == configChange && (!listed || m.Learner) {
		return err == nil && ours
	}
	return err == nil && (!listed || m.Learner || (ours && d.clients.look(ctx, m).Healthy))
}
