package reach

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// hurryGrace leaves a command two of its five seconds for the nodes that do answer.
const hurryGrace = 3 * time.Second

var errLate = errors.New("the other nodes have answered")

// hurry keeps a silent node from holding up the results of the others. A nil one never does.
type hurry struct {
	cutoff time.Time
	// answered is closed once any node has. Until then the network, or this machine, may just be slow.
	answered chan struct{}
	note     func()
}

// Hurry is for commands that ask several nodes at once and report. Once one node has
// answered, those that have not by three seconds from now count as missing. Later
// attempts, as after a lost connection, get the usual time. Call it before any other use.
func (r *Router) Hurry() {
	h := &hurry{cutoff: time.Now().Add(hurryGrace), answered: make(chan struct{})}
	h.note = sync.OnceFunc(func() { close(h.answered) })
	r.hurry = h
}

// bound returns the context of a first attempt, which ends with errLate.
func (h *hurry) bound(ctx context.Context) (context.Context, func()) {
	if h == nil || time.Now().After(h.cutoff) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-h.answered:
			Sleep(ctx, time.Until(h.cutoff))
			cancel(errLate)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// late explains an attempt that the others' answers cut short, and passes any other error on.
func (r *Router) late(ctx context.Context, node string, err error) error {
	if err == nil || !errors.Is(context.Cause(ctx), errLate) || !errors.Is(err, context.Canceled) {
		return err
	}
	route := "through a control plane"
	if address := r.Address(node); address != "" {
		route = "at " + address
	}
	return noRoute(fmt.Sprintf("no answer %s within %s; check that the node is on, or give it longer by asking it alone, with -n %s", route, hurryGrace, node))
}
