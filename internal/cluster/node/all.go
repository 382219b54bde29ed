package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// unmarkedGrace is how long a Node that no control plane has marked may contradict
// its record. A node that has just gained a role can be quicker than its record.
const unmarkedGrace = 10 * time.Second

// keeper makes the Nodes follow the records. It leaves a Node without one alone.
type keeper struct {
	watch[view]
	grace time.Duration
	// doubted says since when each unmarked Node has contradicted its record.
	doubted map[types.UID]time.Time
}

func all(grace time.Duration) graph.Controller {
	k := &keeper{grace: grace}
	return graph.Controller{
		Name:      "nodes",
		Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer, resources.Records},
		Reconcile: k.reconcile,
	}
}

func (k *keeper) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	if run, err := Wanted(tx); !run || !settings.Spec.Roles.Has(config.RoleControlPlane) {
		k.stop()
		return err
	}
	nodes, err := k.items(ctx, tx, resources.Admin, "", viewOf)
	if err != nil {
		return err
	}
	records, err := resources.Records.Need(tx)
	if err != nil {
		return err
	}
	doubted := map[types.UID]time.Time{}
	defer func() { k.doubted = doubted }()
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		record, ok := records[name]
		if !ok {
			continue
		}
		if record.Removed || !record.Roles.Kubelet() {
			err = k.remove(ctx, tx, name, nodes[name], record, doubted)
		} else {
			err = k.patch(ctx, tx, name, controlPlanePatch(nodes[name], controlPlaneMarks(record.Generation, record.Roles, record.Labels, record.Taints)))
		}
		// A refusal is about one Node. Silence would be the same for all.
		if errs = append(errs, err); err != nil && kubeapi.Code(err) == 0 {
			break
		}
	}
	return errors.Join(errs...)
}

func (k *keeper) remove(ctx context.Context, tx *graph.Tx, name string, v view, record resources.Record, doubted map[types.UID]time.Time) error {
	noted, marked := v.noted(controlPlaneNote)
	if noted.Generation > record.Generation {
		// Another control plane has a newer record.
		return nil
	}
	if !marked {
		since, ok := k.doubted[v.UID]
		if !ok {
			since = time.Now()
		}
		doubted[v.UID] = since
		if left := k.grace - time.Since(since); left > 0 {
			tx.After(left)
			return nil
		}
	}
	if err := k.client.DeleteUID(ctx, kubeapi.NodePath(name), v.UID); lostRace(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot delete Node %s: %w", name, err)
	}
	slog.Info("deleted Node", "node", name)
	return nil
}
