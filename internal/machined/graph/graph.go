package graph

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"go.uber.org/zap"
)

// lifecycle is the kind of the resource whose teardown takes the node down.
const lifecycle = "lifecycles"

// Wait is one thing that a controller is blocked on.
type Wait struct {
	Controller string `json:"controller"`
	Reason     string `json:"reason"`
	// Fault marks what only another config can mend. Reason is then a sentence.
	Fault bool `json:"fault,omitempty"`
}

// Waits has a resource for each blocked controller.
var Waits = Kind[[]Wait]{Name: "waits", Shared: true}

// Graph is a set of controllers and their resources.
type Graph struct {
	state       state.State
	runtime     *runtime.Runtime
	controllers []Controller

	mu sync.Mutex
	// writes counts the changes to each kind, and seen what each controller's
	// last whole pass had before it.
	writes  map[string]uint64
	seen    map[string]uint64
	tallies map[string]Tally
}

// New returns a graph with no controllers.
func New() (*Graph, error) {
	st := state.WrapCore(inmem.NewStateWithOptions(inmem.WithHistoryInitialCapacity(16), inmem.WithHistoryMaxCapacity(1024), inmem.WithHistoryGap(4))(namespace))
	if err := st.Create(context.Background(), &item[struct{}]{meta: pointer(lifecycle, only)}); err != nil {
		return nil, err
	}
	rt, err := runtime.NewRuntime(st, zap.NewNop(), options.WithMetrics(false))
	return &Graph{state: st, runtime: rt, writes: map[string]uint64{}, seen: map[string]uint64{}, tallies: map[string]Tally{}}, err
}

// Add registers controllers, before Run. Their order decides only how waits
// are listed, so list causes before their effects.
func (g *Graph) Add(controllers ...Controller) error {
	for _, c := range controllers {
		if err := g.runtime.RegisterController(&runner{spec: c, graph: g}); err != nil {
			return err
		}
		if c.Stop != nil {
			if err := g.state.AddFinalizer(context.Background(), pointer(lifecycle, only), c.Name); err != nil {
				return err
			}
		}
		g.controllers = append(g.controllers, c)
	}
	return nil
}

// Run runs the controllers until ctx ends.
func (g *Graph) Run(ctx context.Context) error { return g.runtime.Run(ctx) }

// Teardown has every controller stop, and returns when all have.
func (g *Graph) Teardown(ctx context.Context) error {
	if _, err := g.state.Teardown(ctx, pointer(lifecycle, only)); err != nil {
		return err
	}
	_, err := g.state.WatchFor(ctx, pointer(lifecycle, only), state.WithFinalizerEmpty())
	return err
}

// TearingDown reports whether Teardown was called.
func (g *Graph) TearingDown() bool {
	life, err := g.get(pointer(lifecycle, only))
	must(err)
	return life.Metadata().Phase() == resource.PhaseTearingDown
}

func (g *Graph) release(name string, late bool) {
	life, err := g.get(pointer(lifecycle, only))
	must(err)
	if life.Metadata().Finalizers().Has(name) {
		slog.Info("stopped", "controller", name, "timedOut", late)
		must(g.state.RemoveFinalizer(context.Background(), life.Metadata(), name))
	}
}

// Waiting lists what the node waits for, first cause first, each reason once.
func (g *Graph) Waiting() []Wait {
	all := Waits.List(g)
	var waits []Wait
	for _, c := range g.controllers {
		for _, w := range all[c.Name] {
			if !slices.ContainsFunc(waits, func(earlier Wait) bool { return earlier.Reason == w.Reason }) {
				waits = append(waits, w)
			}
		}
	}
	return waits
}

// Settled reports whether every controller has finished a pass over its current
// inputs. Until then, an absence of waits says nothing about the latest change.
func (g *Graph) Settled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(g.controllers, func(c Controller) bool { return g.seen[c.Name] != g.sum(c.Inputs) })
}

// write holds the lock throughout, or a pass that the change wakes could start
// before it is counted.
func (g *Graph) write(kind string, change func() error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	must(change())
	g.writes[kind]++
}

func (g *Graph) revision(kinds Kinds) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.sum(kinds)
}

// sum starts at 1, so that a controller that never ran is behind.
func (g *Graph) sum(kinds Kinds) uint64 {
	total := uint64(1)
	for _, kind := range kinds {
		total += g.writes[kind.Describe().Name]
	}
	return total
}

func (g *Graph) finished(name string, seen uint64, took time.Duration, failed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	tally := g.tallies[name]
	tally.Passes++
	tally.Busy += took
	if failed {
		tally.Failures++
	}
	g.seen[name], g.tallies[name] = seen, tally
}

// Tally counts a controller's passes. One that ends in a wait has not failed.
type Tally struct {
	Passes, Failures uint64
	Busy             time.Duration
}

// Tally returns the count of the named controller.
func (g *Graph) Tally(name string) Tally {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.tallies[name]
}

func (g *Graph) get(p resource.Pointer) (resource.Resource, error) {
	return g.state.Get(context.Background(), p)
}

func (g *Graph) list(k resource.Kind) (resource.List, error) {
	return g.state.List(context.Background(), k)
}
