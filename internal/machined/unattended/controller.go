package unattended

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// lookEvery stands in for events: the kernel learns of a new disc only by asking the drive.
const lookEvery = 2 * time.Second

// Controllers publish resources.Offer. In namespaces the block devices are the host's.
func Controllers(p platform.Platform) []graph.Controller {
	if !p.Hardware {
		return nil
	}
	w := &watcher{every: lookEvery, host: host{sysfs: "/sys", dev: "/dev", bootDiskFile: layout.BootDiskFile}}
	return []graph.Controller{w.controller()}
}

// watcher reads the devices beside the controller, since a bad one can take minutes to fail.
type watcher struct {
	host  host
	every time.Duration

	stop   context.CancelFunc
	latest *atomic.Pointer[resources.OfferStatus]
}

func (w *watcher) controller() graph.Controller {
	return graph.Controller{
		Name:      "unattended",
		Inputs:    graph.Kinds{resources.ClaimCode},
		Outputs:   graph.Kinds{resources.Offer},
		Reconcile: w.reconcile,
	}
}

func (w *watcher) reconcile(ctx context.Context, tx *graph.Tx) error {
	if _, blank := resources.ClaimCode.Get(tx); !blank {
		if w.stop != nil {
			w.stop()
			w.stop, w.latest = nil, nil
		}
		resources.Offer.Delete(tx)
		return nil
	}
	if w.stop == nil {
		ctx, w.stop = context.WithCancel(ctx)
		w.latest = new(atomic.Pointer[resources.OfferStatus])
		go w.watch(ctx, w.latest, tx.Wake)
	}
	if offer := w.latest.Load(); offer != nil {
		resources.Offer.Set(tx, *offer)
	} else {
		resources.Offer.Delete(tx)
	}
	return nil
}

func (w *watcher) watch(ctx context.Context, latest *atomic.Pointer[resources.OfferStatus], wake func()) {
	s := &scanner{host: w.host}
	for ctx.Err() == nil {
		if offer := choose(s.scan()); !reflect.DeepEqual(offer, latest.Swap(offer)) {
			wake()
		}
		select {
		case <-ctx.Done():
		case <-time.After(w.every):
		}
	}
}
