package forward

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/logs/podlog"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const controllerName = "log-forwarding"

// Controllers forward the node's logs.
func Controllers() []graph.Controller { return []graph.Controller{controller(logs.Node, podlog.Root)} }

type forwarder struct {
	store *logs.Store
	pods  string
	// running holds a job for each receiver.
	running []*job
	// begun is set once this machined has seen settings.
	begun bool
}

type job struct {
	*sender
	stop context.CancelFunc
	// stopTail is nil while the containers are not read.
	stopTail context.CancelFunc
}

func controller(store *logs.Store, pods string) graph.Controller {
	f := &forwarder{store: store, pods: pods}
	return graph.Controller{
		Name:      controllerName,
		Inputs:    graph.Kinds{resources.Settings, resources.Volume},
		Outputs:   graph.Kinds{resources.Notices},
		Reconcile: f.reconcile,
		// Open files would keep DATA from being unmounted. The senders go on to the last moment.
		Stop: func(context.Context, *graph.Tx) error {
			for _, j := range f.running {
				j.endTail()
			}
			return nil
		},
		Outlasts: []string{"pods"},
	}
}

func (f *forwarder) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, ok := resources.Settings.Get(tx)
	if !ok {
		return nil
	}
	var wanted []*job
	for _, receiver := range settings.Spec.Logging.Forward {
		wanted = append(wanted, f.jobFor(ctx, &sender{LogReceiver: receiver, node: settings.Node, changed: tx.Wake}, settings.Spec.ExtraCAs))
	}
	f.switchTo(wanted)

	_, mounted := resources.Volume.GetID(tx, layout.PartitionData)
	var notices []string
	for _, j := range f.running {
		if !mounted || !j.Takes(config.LogContainers) || !settings.Spec.Roles.Kubelet() {
			j.endTail()
		} else if j.stopTail == nil {
			j.startTail(ctx, f.pods)
		}
		if why := j.trouble.Load(); why != nil {
			notices = append(notices, fmt.Sprintf("Logs do not reach %s: %s.", j.URL, *why))
		}
	}
	if len(notices) == 0 {
		resources.Notices.DeleteID(tx, controllerName)
	} else {
		resources.Notices.SetID(tx, controllerName, notices)
	}
	return nil
}

// jobFor keeps the job of a receiver that has not changed, and so its queue. Only the loss
// of a CA ends it, as its connection may rest on that one.
func (f *forwarder) jobFor(ctx context.Context, s *sender, cas []string) *job {
	for _, j := range f.running {
		distrusts := slices.ContainsFunc(*j.cas.Load(), func(ca string) bool { return !slices.Contains(cas, ca) })
		if reflect.DeepEqual(j.LogReceiver, s.LogReceiver) && !distrusts {
			j.cas.Store(&cas)
			return j
		}
	}
	ctx, stop := context.WithCancel(ctx)
	s.queue = newQueue()
	s.cas.Store(&cas)
	go s.run(ctx)
	return &job{sender: s, stop: stop}
}

func (f *forwarder) switchTo(wanted []*job) {
	// Receivers that were set before this machined started get what it logged until it knew of them.
	replay := !f.begun
	if f.begun = true; slices.Equal(wanted, f.running) {
		return
	}
	if err := f.store.Listen(listener(wanted), replay); err != nil {
		slog.Warn("cannot forward the first lines of the logs", "error", err)
	}
	for _, j := range f.running {
		if !slices.Contains(wanted, j) {
			j.endTail()
			j.stop()
		}
	}
	f.running = wanted
}

func listener(jobs []*job) logs.Listener {
	if len(jobs) == 0 {
		return nil
	}
	return func(log string, line []byte) {
		e := entry{Time: time.Now(), Source: config.LogServices, Log: log, Message: string(line)}
		if log == logs.Kernel {
			e.Source = config.LogKernel
		}
		for _, j := range jobs {
			if j.Takes(e.Source) {
				j.queue.put(j.encode(e))
			}
		}
	}
}

func (j *job) startTail(ctx context.Context, root string) {
	ctx, cancel := context.WithCancel(ctx)
	tail, done := newContainerTail(root, j.sender), make(chan struct{})
	go func() {
		defer close(done)
		tail.run(ctx)
	}()
	j.stopTail = func() {
		cancel()
		<-done
	}
}

// endTail returns once the containers' files are closed.
func (j *job) endTail() {
	if j.stopTail != nil {
		j.stopTail()
		j.stopTail = nil
	}
}
