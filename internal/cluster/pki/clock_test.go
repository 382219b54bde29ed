package pki

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestNothingIsIssuedBeforeTheClockIsSet(t *testing.T) {
	configs, setConfig := graphtest.Source(resources.Config)
	g, _ := graphtest.Run(t, append(Controllers(nil, platform.Platform{Hardware: true}), configs)...)
	setConfig(func(tx *graph.Tx) { resources.Config.Set(tx, &document.Config{}) })
	graphtest.Await(t, g, "a pass", g.Settled)
	waits := graph.Waits.List(g)
	for _, name := range []string{"server-certificates", "kubelet-certificates"} {
		if len(waits[name]) != 1 || waits[name][0].Reason != resources.TrustedClock.Awaited {
			t.Errorf("%s waits for %+v", name, waits[name])
		}
	}
}

func TestEveryJumpOfTheClockBringsACheck(t *testing.T) {
	var passes atomic.Int64
	inputs, write := graphtest.Source(resources.Config)
	inputs.Outputs = append(inputs.Outputs, resources.TrustedClock)
	g, _ := graphtest.Run(t, append(dated(platform.Platform{Hardware: true}, graph.Controller{
		Name: "issuer", Inputs: graph.Kinds{resources.Config},
		Reconcile: func(context.Context, *graph.Tx) error {
			passes.Add(1)
			return nil
		},
	}), inputs)...)
	write(func(tx *graph.Tx) { resources.Config.Set(tx, &document.Config{}) })
	for steps := range 2 {
		before := passes.Load()
		write(func(tx *graph.Tx) { resources.TrustedClock.Set(tx, resources.ClockTrust{Steps: steps}) })
		graphtest.Await(t, g, "a check", func() bool { return passes.Load() > before })
	}
}
