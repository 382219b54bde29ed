package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// drainMargin is what a server keeps back from a deadline, to say why a drain is stuck.
	drainMargin = 5 * time.Second
	// maxRefusals allows for a restart of etcd that begins and ends between two looks.
	maxRefusals = 3
	// partingTime is how long an interrupted run tries to lift its cordon.
	partingTime = 5 * time.Second
	// bootAllowance is added to a trial's own deadline, for the way down and up to three boots.
	bootAllowance = 20 * time.Minute
)

// move takes one node from wherever it is to serving on the new image.
func (r *run) move(ctx context.Context, v View, n Node) error {
	trial := &slot.Trial{Release: r.goal.Release}
	if !n.runs(r.goal.Release) {
		trial.LeftBoot = n.Status.GetBootId()
		if err := r.leave(ctx, v, n); err != nil {
			return errors.Join(err, r.uncordon(ctx, v, n.Name))
		}
	}
	if err := r.await(ctx, n.Name, trial, false); errors.Is(err, slot.ErrFellBack) {
		err = fmt.Errorf("%w\nSee what that boot logged: osctl logs machined --boot -1 -n %s\nThe rollout has stopped. The same command tries the image again; osctl rollback returns the nodes that have it", err, n.Name)
		return errors.Join(err, r.uncordon(ctx, v, n.Name))
	} else if err != nil {
		return err
	}
	// The cordon goes first, since the node may need a pod of its own to be ready.
	if err := r.uncordon(ctx, v, n.Name); err != nil {
		return err
	}
	// A node that was unwell before is not held to more than its own trial asks.
	wasWell := n.Status.GetReady() || slices.Contains(r.wereReady, n.Name) || !v.joined(n.Name) || n.runs(r.goal.Release) || n.activated(r.goal.Release)
	if err := r.await(ctx, n.Name, trial, wasWell); err != nil {
		return err
	}
	r.Progress.Step(n.Name, "runs "+r.goal.Release.Version)
	return nil
}

// drain asks again for as long as it may take, since a budget may yield.
func (r *run) drain(ctx context.Context, node string) error {
	r.Progress.Step(node, "draining")
	end := time.Now().Add(r.DrainTimeout)
	draining, cancel := context.WithDeadline(ctx, end.Add(drainMargin))
	defer cancel()
	for {
		err := r.cluster.ask(draining, config.RoleControlPlane, r.DrainTimeout+drainMargin, func(ctx context.Context, _ string, c rolloutv1.RolloutServiceClient) error {
			_, err := c.Drain(ctx, &rolloutv1.DrainRequest{Node: node})
			return err
		})
		if err == nil {
			return nil
		}
		if ctx.Err() == nil && time.Now().Before(end) {
			r.Progress.Step(node, "draining, held up: "+client.Message(err))
		}
		if !reach.Sleep(ctx, lookInterval) || time.Now().After(end) {
			return fmt.Errorf("cannot drain it: %s", r.whyUndrained(ctx, node, err))
		}
	}
}

// whyUndrained asks anew for a budget, which a slow apiserver may have left the drain no time to name.
func (r *run) whyUndrained(ctx context.Context, node string, last error) string {
	if ctx.Err() != nil {
		return client.Message(last)
	}
	return cmp.Or(r.cluster.look(ctx, true).kubernetes(node).GetObstacle(), client.Message(last))
}

// leave returns once the node is on its way down.
func (r *run) leave(ctx context.Context, v View, n Node) error {
	if v.drains(n.Name) && !n.activated(r.goal.Release) {
		if err := r.drain(ctx, n.Name); err != nil {
			return err
		}
	}
	// A drain takes long, and a config change may take etcd's turn at any moment.
	for since, refusals, unanswered := time.Now(), 0, false; ; {
		v = r.cluster.look(ctx, false)
		if gone(n, v.node(n.Name), unanswered) {
			return nil
		}
		awaited := Obstacle(v, r.goal, n.Name)
		if awaited == "" {
			err := r.activate(ctx, v, n.Name)
			if slot.Passing(err) {
				unanswered = true
			} else if refusals++; err == nil || errors.Is(err, errRival) || refusals == maxRefusals {
				return err
			}
			awaited = n.Name + " to reboot: " + client.Message(err)
		}
		if err := r.pause(ctx, since, awaited); err != nil {
			return err
		}
	}
}

// gone reports whether a node has left for its trial without having said so:
// the answer was lost, or an earlier run had asked.
func gone(before, now Node, unanswered bool) bool {
	asked := unanswered || before.Slots.GetIdleState() == upgradev1.IdleState_IDLE_STATE_ACTIVATED
	return asked && now.Err == nil && now.Status.GetBootId() != before.Status.GetBootId()
}

func (r *run) activate(ctx context.Context, v View, node string) error {
	if v.member(node).GetLeader() && v.voters() > 1 {
		r.Progress.Step(node, "handing over etcd's leadership")
		err := r.cluster.insist(ctx, config.RoleEtcd, callTimeout, func(ctx context.Context, _ string, c rolloutv1.RolloutServiceClient) error {
			_, err := c.HandOver(ctx, &rolloutv1.HandOverRequest{Node: node})
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := r.lease.confirm(ctx, nil); err != nil {
		return err
	}
	r.Progress.Step(node, "rebooting into "+r.goal.Release.Version)
	c, err := r.Router.Connect(ctx, node)
	if err != nil {
		return err
	}
	defer reach.Close(c)
	return slot.Activate(ctx, c, &upgradev1.ActivateRequest{RootHash: r.goal.Release.RootHash, Force: v.forces(node)})
}

func (r *run) await(ctx context.Context, node string, trial *slot.Trial, untilReady bool) error {
	limit := r.Project.Cluster.Nodes[node].Upgrade.Trial() + bootAllowance
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %s", limit))
	defer cancel()
	return r.Router.Await(ctx, node, func(status *machinev1.StatusResponse, err error) (bool, error) {
		passed, verdict := trial.Judge(status)
		switch {
		case verdict != nil || passed && (status.GetReady() || !untilReady):
			return true, verdict
		case status.GetOnTrial():
			r.Progress.Step(node, "on trial, "+reach.Step(status, err))
		case err != nil || passed:
			r.Progress.Step(node, reach.Step(status, err))
		}
		return false, nil
	})
}

func (r *run) uncordon(ctx context.Context, v View, node string) error {
	if !v.drains(node) && !v.kubernetes(node).GetMarked() || errors.Is(context.Cause(ctx), errRival) {
		return nil
	}
	if ctx.Err() != nil {
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingTime)
		defer cancel()
		ctx = parting
	}
	err := r.cluster.insist(ctx, config.RoleControlPlane, callTimeout, func(ctx context.Context, _ string, c rolloutv1.RolloutServiceClient) error {
		_, err := c.Uncordon(ctx, &rolloutv1.UncordonRequest{Node: node})
		return err
	})
	if err != nil {
		return fmt.Errorf("it may still be cordoned (%s); run the command again, or: kubectl uncordon %s", client.Message(err), node)
	}
	return nil
}
