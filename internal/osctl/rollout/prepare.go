package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	"github.com/keelson-os/keelson/internal/pace"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// startGrace lets a blocker pass that is only a moment's unrest.
	startGrace = 10 * time.Second
	// bootPatience is for a cluster whose nodes all answer, but are still starting.
	bootPatience = time.Minute
	// resumePatience spans the trial of a node that an earlier run has left.
	resumePatience  = 15 * time.Minute
	snapshotTimeout = 15 * time.Minute
	// transfers is how many nodes share the uplink at once.
	transfers = 8
)

// plan looks at the cluster, settles the goal, and has the nodes check their part.
func (r *run) plan(ctx context.Context) (View, Plan) {
	v := r.cluster.look(ctx, true)
	if r.goal.Rollback {
		// A node that is silent may be the one that tells where to return to.
		p := access(v)
		previous, err := Previous(v)
		if err != nil && len(p.Blockers) == 0 {
			p.Blockers = append(p.Blockers, Blocker{Reason: err.Error(), final: !v.interrupted()})
		}
		if r.goal.Release = previous; err != nil {
			return v, p
		}
	}
	p := MakePlan(v, r.goal)
	refusals := make([]error, len(v.Nodes))
	var asking sync.WaitGroup
	for i, n := range v.Nodes {
		if n.pending(r.goal.Release) && !n.activated(r.goal.Release) && !p.blocks(n.Name) {
			asking.Go(func() { refusals[i] = r.rehearse(ctx, v, n.Name) })
		}
	}
	asking.Wait()
	for i, err := range refusals {
		if err != nil {
			// A node that is starting or stopping may refuse what it will take in a moment.
			n := v.Nodes[i]
			p.Blockers = append(p.Blockers, Blocker{n.Name, client.Message(err), !slot.Passing(err) && n.Status.GetReady()})
		}
	}
	return v, p
}

func (r *run) rehearse(ctx context.Context, v View, node string) error {
	return r.Router.Call(ctx, node, func(c *client.Client) error {
		if r.goal.Rollback {
			// Whether etcd can spare the node is asked when its turn has come.
			return slot.Activate(ctx, c, &upgradev1.ActivateRequest{RootHash: r.goal.Release.RootHash, DryRun: true, Force: v.member(node) != nil})
		}
		info, err := r.Source.Info(ctx)
		if err != nil {
			return err
		}
		return slot.Check(ctx, c, info, nil)
	})
}

// awaitServer returns once a server answers. An earlier run may have left the only one rebooting.
func (r *run) awaitServer(ctx context.Context) error {
	for start, last := time.Now(), error(nil); ; reach.Sleep(ctx, pace.Since(lookInterval, start)) {
		v := r.cluster.look(ctx, false)
		p := access(v)
		switch {
		case p.hopeless():
			return p.err()
		case v.Survey != nil:
			return nil
		case ctx.Err() != nil:
			return errors.Join(context.Cause(ctx), last)
		case time.Since(start) > pausePatience:
			return p.err()
		}
		last = p.err()
		r.step("waiting for a server that reaches etcd: " + client.Message(v.SurveyErr))
	}
}

// clear returns the first plan that nothing blocks.
func (r *run) clear(ctx context.Context) (View, error) {
	for start, patience := (time.Time{}), time.Duration(0); ; reach.Sleep(ctx, pace.Since(lookInterval, start)) {
		v, p := r.plan(ctx)
		if ctx.Err() != nil {
			return v, errors.Join(context.Cause(ctx), r.result.err())
		}
		r.result.describe(v, r.goal, p)
		patience = max(patience, r.patience(v))
		if len(p.Blockers) == 0 {
			return v, nil
		}
		// A look that timed out must not use up the patience for a second.
		if start.IsZero() {
			start = time.Now()
		}
		limit := patience
		if budgeted(v, p) {
			limit = r.DrainTimeout
		}
		if p.hopeless() || time.Since(start) > limit {
			return v, fmt.Errorf("%w\nThis run has changed nothing", p.err())
		}
		r.step("blocked for now: " + p.Blockers[0].Error())
	}
}

// patience is how long a blocker is waited out.
func (r *run) patience(v View) time.Duration {
	last := v.Survey.GetRecord()
	switch {
	case v.interrupted():
		return resumePatience
	case last != nil && last.GetRootHash() == r.goal.Release.RootHash && !last.GetFinished():
		return pausePatience
	case slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Err != nil && !n.blank() }):
		return startGrace
	case kubernetesObstacle(v) != "":
		// An apiserver takes minutes to start on a slow machine.
		return pausePatience
	case slices.ContainsFunc(v.Nodes, func(n Node) bool { return !n.blank() && !n.Status.GetReady() }):
		return bootPatience
	}
	return startGrace
}

// budgeted reports whether nothing but PodDisruptionBudgets block a plan.
func budgeted(v View, p Plan) bool {
	return !slices.ContainsFunc(p.Blockers, func(b Blocker) bool { return b.Reason != v.kubernetes(b.Node).GetObstacle() })
}

func (r *run) stage(ctx context.Context, v View) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, n := range v.Nodes {
		if r.goal.Rollback || !n.pending(r.goal.Release) || n.activated(r.goal.Release) {
			continue
		}
		group.Go(func() error {
			image, err := r.Source.Open(ctx)
			if err != nil {
				return err
			}
			transfer := slot.Transfer{
				Image: image,
				Dial:  func(ctx context.Context) (*client.Client, error) { return r.Router.Dial(ctx, n.Name) },
				Step:  func(step string) { r.Progress.Step(n.Name, step) },
			}
			if err := transfer.Run(ctx); err != nil {
				return reach.Named(n.Name, err)
			}
			r.Progress.Step(n.Name, "staged "+r.goal.Release.Version)
			return nil
		})
	}
	return group.Wait()
}

// snapshot is not repeated once a server has moved, or reruns would push out the one that matters.
func (r *run) snapshot(ctx context.Context, v View) error {
	begun := slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Roles.Server() && n.runs(r.goal.Release) })
	if begun && r.record.GetSnapshot() != "" {
		return nil
	}
	r.step("taking a snapshot of etcd")
	return r.cluster.insist(ctx, config.RoleEtcd, snapshotTimeout, func(ctx context.Context, server string, c rolloutv1.RolloutServiceClient) error {
		reply, err := c.Snapshot(ctx, &rolloutv1.SnapshotRequest{})
		if err != nil {
			return fmt.Errorf("%s: %w", server, err)
		}
		r.record.Snapshot = server + ":" + reply.GetPath()
		r.step("etcd's snapshot is at " + r.record.GetSnapshot())
		return nil
	})
}
