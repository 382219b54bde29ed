package addon

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/internal/addon/handover"
)

const (
	firstPause = 250 * time.Millisecond
	lastPause  = 30 * time.Second
)

// host runs the add-ons of one node.
type host struct {
	addons   []Addon
	settings handover.Settings
	board    *board
	// cluster and admin are nil except on a control plane.
	node, cluster, admin kubernetes.Interface
}

func (h *host) anyOn() bool {
	return slices.ContainsFunc(h.addons, func(a Addon) bool { return a.On(h.settings.Addons) })
}

// run returns when ctx has ended, and all parts with it.
func (h *host) run(ctx context.Context) {
	var places sync.WaitGroup
	places.Go(func() {
		h.runParts(ctx, "node", h.node, func(a Addon) Part { return a.Node })
	})
	if h.cluster != nil {
		places.Go(func() { h.campaign(ctx) })
	}
	places.Wait()
	if !h.anyOn() && ctx.Err() == nil {
		h.board.idle()
	}
	<-ctx.Done()
}

// runParts runs one part of each add-on, and returns when all have.
func (h *host) runParts(ctx context.Context, place string, client kubernetes.Interface, pick func(Addon) Part) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(dropManagedFields))
	var parts sync.WaitGroup
	for _, a := range h.addons {
		work, failure := pick(a).Run, "does not work"
		if !a.On(h.settings.Addons) {
			work, failure = pick(a).Remove, "is not removed yet"
		}
		if work == nil {
			continue
		}
		author := a.Name + " " + place
		env := &Env{
			Settings: h.settings, Client: client, Informers: factory, Stop: ctx.Done(),
			Notify: func(notices ...string) { h.board.post(author, notices...) },
		}
		parts.Go(func() {
			persist(ctx, env, fmt.Sprintf("The add-on %s %s", a.Name, failure), work)
		})
	}
	parts.Wait()
}

// persist calls work until it succeeds or ctx ends. Its error is shown from the
// second in a row, and until a later call has lasted for a while.
func persist(ctx context.Context, env *Env, failure string, work func(context.Context, *Env) error) {
	notify := env.Notify
	defer notify()
	var mu sync.Mutex
	failing := false
	show := func(failed bool, notices ...string) {
		mu.Lock()
		defer mu.Unlock()
		failing = failed
		notify(notices...)
	}
	env.Notify = func(notices ...string) { show(false, notices...) }
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		recovered := time.AfterFunc(lastPause, func() {
			mu.Lock()
			defer mu.Unlock()
			if failing {
				notify()
			}
		})
		err := work(ctx, env)
		if !recovered.Stop() {
			pause = firstPause
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		slog.Info(failure, "error", err)
		if pause > firstPause {
			show(true, fmt.Sprintf("%s: %v. See: osctl logs addons", failure, err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func dropManagedFields(object any) (any, error) {
	if head, err := meta.Accessor(object); err == nil {
		head.SetManagedFields(nil)
	}
	return object, nil
}
