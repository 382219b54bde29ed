package upgrade

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	controllerName = "upgrade"
	healthPoll     = 100 * time.Millisecond
	// heartbeat is how often init hears what the trial waits for, and a failed change is tried again.
	heartbeat = 2 * time.Second
	// toldReasons is how many of the waits explain a failure.
	toldReasons = 3
)

// Controllers publish resources.Trial, and keep a node on trial from being ready.
func (n *Node) Controllers() []graph.Controller {
	return []graph.Controller{{Name: controllerName, Outputs: graph.Kinds{resources.Trial}, Reconcile: n.reconcile}}
}

func (n *Node) reconcile(ctx context.Context, tx *graph.Tx) error {
	onTrial := exists(n.files.trial)
	resources.Trial.Set(tx, resources.TrialStatus{OnTrial: onTrial})
	if n.unsupported == nil {
		// The judge is no controller, since it has to see the graph at rest.
		n.start.Do(func() { go n.judge(ctx, tx.Wake) })
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case onTrial:
		return wait.For("%s to pass its trial", n.slots.running.Version)
	case n.unsupported == nil && !n.settled:
		// Nobody should see the node ready, and not yet see that it has fallen back.
		return wait.For("the boot entries to be read")
	}
	return nil
}

// judge runs once in each machined.
func (n *Node) judge(ctx context.Context, wake func()) {
	defer wake()
	if !n.await(ctx, func() []string {
		if _, ok := resources.Volume.GetID(n.graph, layout.PartitionMeta); !ok {
			return append(othersWait(n.graph), "the META partition")
		}
		return nil
	}) {
		return
	}
	before := strictest
	n.chore(ctx, func() error {
		v, err := n.settle()
		if err == nil {
			before = v.standard()
		}
		return err
	})
	if !exists(n.files.trial) {
		return
	}
	n.slots.step("trial")
	for n.await(ctx, func() []string { return lacks(n.graph, before) }) {
		err := n.pass()
		if err == nil {
			// The node is back in service before the record is.
			wake()
			n.chore(ctx, func() error { return need(n.settle()) })
			return
		}
		slog.Error("cannot mark the image good", "error", err)
		n.tell([]string{fmt.Sprintf("its boot entry to be marked good (%v)", err)})
		if !pause(ctx, heartbeat) {
			return
		}
	}
}

func (n *Node) pass() error {
	if err := n.slots.markGood(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failure = failure{}
	return os.Remove(n.files.trial)
}

func (n *Node) chore(ctx context.Context, do func() error) {
	_, release, err := n.turn.take(ctx, chores)
	if err == nil {
		defer release()
		err = do()
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		slog.Error("cannot settle the slots", "error", err)
	}
}

// await reports false if machined or the node goes down before nothing is lacking.
func (n *Node) await(ctx context.Context, lacking func() []string) bool {
	for told := (time.Time{}); ; {
		reasons := lacking()
		// Controllers that stop give up their waits.
		if exists(n.files.power) {
			return false
		}
		if len(reasons) == 0 {
			return true
		}
		if time.Since(told) >= heartbeat {
			n.tell(reasons)
			told = time.Now()
		}
		if !pause(ctx, healthPoll) {
			return false
		}
	}
}

// tell leaves init the words for a missed deadline.
func (n *Node) tell(reasons []string) {
	text := strings.Join(reasons[:min(len(reasons), toldReasons)], "; and for ")
	err := os.WriteFile(n.files.waits+".new", []byte(text), 0o644)
	if err == nil {
		err = os.Rename(n.files.waits+".new", n.files.waits)
	}
	if err != nil {
		slog.Warn("cannot tell init what the trial waits for", "error", err)
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
