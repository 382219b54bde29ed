// Package graphtest runs controllers on the real runtime, for tests.
package graphtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

// Run runs the controllers until the test ends or stop is called.
func Run(t *testing.T, controllers ...graph.Controller) (g *graph.Graph, stop func()) {
	t.Helper()
	g, err := graph.New()
	if err == nil {
		err = g.Add(controllers...)
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return g, stop
}

// Source returns a controller that owns kind, and a function that has it run write.
func Source(kind graph.Described) (source graph.Controller, do func(write func(*graph.Tx))) {
	handle := make(chan *graph.Tx, 1)
	publish := sync.Once{}
	first := sync.OnceValue(func() *graph.Tx { return <-handle })
	return graph.Controller{
		Name:    "source of " + kind.Describe().Name,
		Outputs: graph.Kinds{kind},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			publish.Do(func() { handle <- tx })
			return nil
		},
	}, func(write func(*graph.Tx)) { write(first()) }
}

// Await fails the test unless the condition comes to hold.
func Await(t *testing.T, g *graph.Graph, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s; the graph waits for %+v", what, g.Waiting())
		}
	}
}
