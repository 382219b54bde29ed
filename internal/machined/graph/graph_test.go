package graph_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

var (
	number = graph.Kind[int]{Name: "numbers", Awaited: "a number"}
	double = graph.Kind[int]{Name: "doubles", Sensitive: true}
)

var doubler = graph.Controller{
	Name: "doubler", Inputs: graph.Kinds{number}, Outputs: graph.Kinds{double},
	Reconcile: func(_ context.Context, tx *graph.Tx) error {
		n, err := number.Need(tx)
		if err == nil {
			double.Set(tx, 2*n)
		}
		return err
	},
}

func idle(context.Context, *graph.Tx) error { return nil }

func TestWaitingHoldsBackAStartAndStopsNothing(t *testing.T) {
	source, do := graphtest.Source(number)
	g, _ := graphtest.Run(t, source, doubler)
	blocked := []graph.Wait{{Controller: "doubler", Reason: "a number"}}
	for _, step := range []struct {
		change func(*graph.Tx)
		double int
		waits  []graph.Wait
	}{
		{func(*graph.Tx) {}, 0, blocked},
		{func(tx *graph.Tx) { number.Set(tx, 2) }, 4, nil},
		{number.Delete, 4, blocked},
	} {
		do(step.change)
		graphtest.Await(t, g, "the graph to settle", g.Settled)
		if got, _ := double.Get(g); got != step.double || !reflect.DeepEqual(g.Waiting(), step.waits) {
			t.Fatalf("got %d and %v, want %d and %v", got, g.Waiting(), step.double, step.waits)
		}
	}
}

func TestFailuresAreShownAndRetried(t *testing.T) {
	var mended atomic.Bool
	g, _ := graphtest.Run(t, graph.Controller{Name: "shaky", Reconcile: func(context.Context, *graph.Tx) error {
		if mended.Load() {
			return nil
		}
		return errors.Join(wait.Fault("no such flag"), errors.New("disk on fire"))
	}}, graph.Controller{Name: "nosy", Reconcile: func(_ context.Context, tx *graph.Tx) error {
		_, err := number.Need(tx)
		return err
	}})
	graphtest.Await(t, g, "the graph to settle", g.Settled)
	waits := g.Waiting()
	if len(waits) != 3 || !waits[0].Fault || !strings.Contains(waits[1].Reason, "disk on fire") || !strings.Contains(waits[2].Reason, "internal error") {
		t.Fatalf("want a fault, an error, and a panic over an undeclared input; got %+v", waits)
	}
	mended.Store(true)
	graphtest.Await(t, g, "a retry with no change of input", func() bool { return len(g.Waiting()) == 1 })
}

func TestTeardownKeepsItsOrderAndItsDeadlines(t *testing.T) {
	order := make(chan string, 3)
	stops := func(name string, outlasts ...string) graph.Controller {
		return graph.Controller{Name: name, Reconcile: idle, Outlasts: outlasts, Stop: func(context.Context, *graph.Tx) error {
			order <- name
			return nil
		}}
	}
	stuck := graph.Controller{
		Name: "stuck", Reconcile: idle, Outlasts: []string{"first"}, StopTimeout: 50 * time.Millisecond,
		Stop: func(context.Context, *graph.Tx) error { return wait.For("ever") },
	}
	g, _ := graphtest.Run(t, stops("third", "second"), stops("second", "stuck"), stuck, stops("first"))
	if err := g.Teardown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := []string{<-order, <-order, <-order}; strings.Join(got, " ") != "first second third" {
		t.Errorf("stopped in the order %v", got)
	}
}

func TestInspectHidesSecrets(t *testing.T) {
	source, do := graphtest.Source(number)
	g, _ := graphtest.Run(t, source, doubler)
	do(func(tx *graph.Tx) { number.Set(tx, 21) })
	graphtest.Await(t, g, "the graph to settle", g.Settled)
	shown := map[string]string{}
	for _, kind := range g.Kinds() {
		if err := g.Inspect(t.Context(), kind, false, func(v graph.View) error { shown[kind.Name] = string(v.JSON); return nil }); err != nil {
			t.Fatal(err)
		}
	}
	if want := map[string]string{"numbers": "21", "doubles": ""}; !reflect.DeepEqual(shown, want) {
		t.Errorf("got %v, want %v", shown, want)
	}
}
