package pki

import (
	"context"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// dated holds controllers back until the clock can be trusted, and runs them again
// whenever it has jumped. Signing for other nodes waits too, as it needs etcd.
func dated(p platform.Platform, controllers ...graph.Controller) []graph.Controller {
	if !p.Hardware {
		return controllers
	}
	for i, c := range controllers {
		controllers[i].Inputs = append(c.Inputs, resources.TrustedClock)
		controllers[i].Reconcile = func(ctx context.Context, tx *graph.Tx) error {
			if _, err := resources.Config.Need(tx); err != nil {
				return err
			}
			if _, err := resources.TrustedClock.Need(tx); err != nil {
				return err
			}
			return c.Reconcile(ctx, tx)
		}
	}
	return controllers
}
