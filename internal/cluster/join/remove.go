package join

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Remove takes a node out of the cluster for good. Every step can be repeated,
// and once the tombstone is written the controllers finish the rest by themselves.
func (s *Server) Remove(ctx context.Context, name string, drain bool) error {
	if !s.serving() {
		return errNotServing
	}
	// A refusal has to come before any pod is evicted.
	if err := s.Disruptions.MayRemove(ctx, name); err != nil {
		return err
	}
	record, err := s.Registry.Get(ctx, name)
	if err != nil {
		return err
	}
	cfg, _ := resources.Config.Get(s.Graph)
	admin, _ := resources.Credentials.GetID(s.Graph, resources.Admin)
	hasNode := record.Roles.Kubelet() && cfg.Settings.Spec.Roles.Has(config.RoleControlPlane)
	if drain = drain && hasNode && !record.Removed; drain {
		if err := node.Drain(ctx, admin.Kubeconfig, name); err != nil {
			return err
		}
	}
	err = s.Disruptions.Remove(ctx, name, func() error { return s.Registry.Bury(ctx, name) })
	if err != nil && drain {
		return fmt.Errorf("%w\nIt was drained, and stays cordoned; if it is to stay: kubectl uncordon %s", err, name)
	}
	// A control plane that removes itself has just lost its apiserver.
	if err != nil || !hasNode || name == cfg.Settings.Node {
		return err
	}
	return node.Delete(ctx, admin.Kubeconfig, name)
}
