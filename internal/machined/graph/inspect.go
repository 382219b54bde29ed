package graph

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
)

// View is a resource as the API shows it.
type View struct {
	ID, Version, Owner string
	// JSON is empty for a sensitive or deleted resource.
	JSON    []byte
	Deleted bool
}

// Kinds lists what the controllers write, by name.
func (g *Graph) Kinds() []Info {
	kinds := map[string]Info{Waits.Name: Waits.Describe()}
	for _, c := range g.controllers {
		for _, kind := range c.Outputs {
			kinds[kind.Describe().Name] = kind.Describe()
		}
	}
	var sorted []Info
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		sorted = append(sorted, kinds[name])
	}
	return sorted
}

// Inspect shows every resource of a kind and then, if watch is set, every change.
func (g *Graph) Inspect(ctx context.Context, kind Info, watch bool, show func(View) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events := make(chan state.Event)
	if err := g.state.WatchKind(ctx, pointer(kind.Name, ""), events, state.WithBootstrapContents(true)); err != nil {
		return err
	}
	for {
		var event state.Event
		select {
		case <-ctx.Done():
			return ctx.Err()
		case event = <-events:
		}
		switch event.Type {
		case state.Errored:
			return event.Error
		case state.Bootstrapped:
			if !watch {
				return nil
			}
		case state.Created, state.Updated, state.Destroyed:
			view, err := viewOf(kind, event.Resource, event.Type == state.Destroyed)
			if err == nil {
				err = show(view)
			}
			if err != nil {
				return err
			}
		case state.Noop:
		}
	}
}

func viewOf(kind Info, res resource.Resource, deleted bool) (view View, err error) {
	meta := res.Metadata()
	view = View{ID: meta.ID(), Version: meta.Version().String(), Owner: meta.Owner(), Deleted: deleted}
	if !deleted && !kind.Sensitive {
		view.JSON, err = json.Marshal(res.Spec())
	}
	return view, err
}
