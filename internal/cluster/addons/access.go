package addons

import (
	"context"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// access keeps the RBAC rules without which no node becomes Ready.
type access struct{ applier }

func (a *access) reconcile(ctx context.Context, tx *graph.Tx) error {
	if _, deploys := controlPlane(tx); !deploys {
		a.disconnect()
		return nil
	}
	if err := a.connect(tx); err != nil {
		return err
	}
	rules, err := render("access.yaml", struct{}{})
	if err != nil {
		return err
	}
	if err := a.apply(ctx, tx, rules, resync); err != nil {
		return err
	}

	records, err := resources.Records.Need(tx)
	if err != nil {
		return err
	}
	// Without etcd the records may be old, and name a node that was since removed.
	if etcd, ok := resources.Balancer.GetID(tx, resources.Etcd); ok && len(etcd.Healthy) == 0 {
		return wait.For("the list of nodes from etcd")
	}
	renewal, err := render("renewal.yaml", kubelets(records))
	if err != nil {
		return err
	}
	return a.apply(ctx, tx, renewal, resync)
}

// kubelets names the live nodes that run a kubelet, in order.
func kubelets(records map[string]resources.Record) []string {
	var names []string
	for name, record := range records {
		if !record.Removed && record.Roles.Kubelet() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
