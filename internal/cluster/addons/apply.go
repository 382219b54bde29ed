package addons

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// resync is how long an object that someone changed or deleted may stay so.
const resync = 10 * time.Minute

// applier applies objects when they change, and again from time to time.
type applier struct {
	client  *kubeapi.Client
	applied map[string]applied
}

type applied struct {
	yaml string
	at   time.Time
}

// connect waits until there is an apiserver to call.
func (a *applier) connect(r graph.Reader) error {
	admin, err := resources.Credentials.NeedID(r, resources.Admin)
	if err != nil {
		return err
	}
	if balancer, _ := resources.Balancer.GetID(r, resources.APIServer); len(balancer.Healthy) == 0 {
		return wait.For("an apiserver to become ready")
	}
	if a.client == nil {
		a.applied = map[string]applied{}
		a.client, err = kubeapi.New(admin.Kubeconfig)
	}
	return err
}

func (a *applier) disconnect() {
	if a.client != nil {
		a.client.Close()
	}
	*a = applier{}
}

// apply skips the objects that it applied, as they are, less than maxAge ago.
func (a *applier) apply(ctx context.Context, tx *graph.Tx, objects []object, maxAge time.Duration) error {
	for _, o := range objects {
		if last := a.applied[o.path]; last.yaml != o.yaml || time.Since(last.at) >= maxAge {
			// A call that fails may still have taken effect.
			delete(a.applied, o.path)
			if err := a.client.Apply(ctx, o.path, []byte(o.yaml)); err != nil {
				return fmt.Errorf("applying %s: %w", o.path, err)
			}
			a.applied[o.path] = applied{o.yaml, time.Now()}
		}
		tx.After(maxAge - time.Since(a.applied[o.path].at))
	}
	return nil
}
