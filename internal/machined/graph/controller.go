package graph

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
	// defaultStopTimeout bounds a Stop that names no timeout.
	defaultStopTimeout = 30 * time.Second
)

// Func is one pass of a controller. The context lasts as long as the graph, so
// a pass may start goroutines with it, and must put its own deadline on I/O.
type Func func(ctx context.Context, tx *Tx) error

// Controller is one node of the graph.
type Controller struct {
	Name    string
	Inputs  Kinds
	Outputs Kinds
	// Reconcile returns nil when all is as it should be, and a wait.Error when it
	// is blocked. After any other error it runs again, with back-off.
	Reconcile Func

	// Stop, if set, takes the place of Reconcile when the node goes down. It runs
	// by the same rules until it returns nil or StopTimeout has passed.
	Stop        Func
	StopTimeout time.Duration
	// Outlasts names the controllers that must have stopped before this one does.
	Outlasts []string
}

// Tx is a controller's handle on the graph.
type Tx struct {
	graph   *Graph
	runtime controller.Runtime
	next    time.Duration
}

// Wake asks for another pass. It may be kept, and called from any goroutine.
func (tx *Tx) Wake() { tx.runtime.QueueReconcile() }

// After asks for another pass, at the latest after d.
func (tx *Tx) After(d time.Duration) {
	if d = max(d, time.Millisecond); tx.next == 0 || d < tx.next {
		tx.next = d
	}
}

func (tx *Tx) get(p resource.Pointer) (resource.Resource, error) {
	return tx.runtime.Get(context.Background(), p)
}

func (tx *Tx) list(k resource.Kind) (resource.List, error) {
	return tx.runtime.List(context.Background(), k)
}

// runner adapts a Controller to COSI.
type runner struct {
	spec  Controller
	graph *Graph
	retry time.Duration
	// stopBy is set once it is this controller's turn to stop.
	stopBy  time.Time
	stopped bool
}

func (r *runner) Name() string { return r.spec.Name }

func (r *runner) Inputs() []controller.Input {
	inputs := []controller.Input{{Namespace: namespace, Type: lifecycle, Kind: controller.InputStrong}}
	for _, kind := range r.spec.Inputs {
		inputs = append(inputs, controller.Input{Namespace: namespace, Type: kind.Describe().Name, Kind: controller.InputWeak})
	}
	return inputs
}

func (r *runner) Outputs() []controller.Output {
	outputs := []controller.Output{{Type: Waits.Name, Kind: controller.OutputShared}}
	for _, kind := range r.spec.Outputs {
		output := controller.Output{Type: kind.Describe().Name, Kind: controller.OutputExclusive}
		if kind.Describe().Shared {
			output.Kind = controller.OutputShared
		}
		outputs = append(outputs, output)
	}
	return outputs
}

func (r *runner) Run(ctx context.Context, rt controller.Runtime, _ *zap.Logger) error {
	tx := &Tx{graph: r.graph, runtime: rt}
	var timer <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-rt.EventCh():
		case <-timer:
		}
		tx.next, timer = 0, nil
		seen := r.graph.revision(r.spec.Inputs)
		began := time.Now()
		err := r.pass(ctx, tx)
		if ctx.Err() != nil {
			return nil
		}
		failed := r.publish(tx, err)
		r.graph.finished(r.spec.Name, seen, time.Since(began), failed)
		if tx.next > 0 {
			timer = time.After(tx.next)
		}
	}
}

// pass turns a panic into an error, so that one faulty controller leaves the API up.
func (r *runner) pass(ctx context.Context, tx *Tx) (err error) {
	defer func() {
		if p := recover(); p != nil {
			slog.Error("panic", "controller", r.spec.Name, "error", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v", p)
		}
	}()
	life, err := tx.get(pointer(lifecycle, only))
	must(err)
	if r.spec.Stop == nil || life.Metadata().Phase() == resource.PhaseRunning {
		return r.spec.Reconcile(ctx, tx)
	}
	if r.stopped || slices.ContainsFunc(r.spec.Outlasts, life.Metadata().Finalizers().Has) {
		return nil
	}
	return r.stop(ctx, tx)
}

func (r *runner) stop(ctx context.Context, tx *Tx) error {
	if r.stopBy.IsZero() {
		timeout := r.spec.StopTimeout
		if timeout == 0 {
			timeout = defaultStopTimeout
		}
		r.stopBy = time.Now().Add(timeout)
		// The timer also frees the others from a Stop that never returns.
		time.AfterFunc(timeout, func() { r.graph.release(r.spec.Name, true) })
	}
	ctx, cancel := context.WithDeadline(ctx, r.stopBy)
	defer cancel()
	if ctx.Err() == nil {
		if err := r.spec.Stop(ctx, tx); err != nil {
			return err
		}
		r.graph.release(r.spec.Name, false)
	}
	r.stopped = true
	return nil
}

// publish reports whether the pass failed.
func (r *runner) publish(tx *Tx, err error) bool {
	waits, failed := explain(r.spec.Name, err)
	if failed {
		r.retry = min(max(2*r.retry, firstRetry), lastRetry)
		tx.After(r.retry)
	} else {
		r.retry = 0
	}
	old, _ := Waits.GetID(tx, r.spec.Name)
	for _, w := range waits {
		if !slices.Contains(old, w) {
			slog.Info("waiting", "controller", r.spec.Name, "for", w.Reason)
		}
	}
	if len(waits) > 0 {
		Waits.SetID(tx, r.spec.Name, waits)
	} else if len(old) > 0 {
		slog.Info("done waiting", "controller", r.spec.Name)
		Waits.DeleteID(tx, r.spec.Name)
	}
	return failed
}

// explain puts err in words, and reports whether any part of it was a failure.
func explain(name string, err error) (waits []Wait, failed bool) {
	if err == nil {
		return nil, false
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok { //nolint:errorlint // Only the top level is a list.
		for _, part := range joined.Unwrap() {
			more, partFailed := explain(name, part)
			waits, failed = append(waits, more...), failed || partFailed
		}
		return waits, failed
	}
	if blocked, ok := errors.AsType[*wait.Error](err); ok {
		return []Wait{{Controller: name, Reason: blocked.Reason, Fault: blocked.Fault}}, false
	}
	return []Wait{{Controller: name, Reason: fmt.Sprintf("%s to get past an error: %v", name, err)}}, true
}
