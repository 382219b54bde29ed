package api

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// leaveEtcdFor takes the node's member out if next drops the etcd role. It comes
// before the config is stored: under that config the member would have no
// certificate after a reboot, while its vote may still be needed.
func (m *Machine) leaveEtcdFor(ctx context.Context, next *document.Config, dryRun bool) error {
	current, configured := resources.Config.Get(m.Graph)
	if !configured || restores(current, next) || !current.Settings.Spec.Roles.Has(config.RoleEtcd) || next.Settings.Spec.Roles.Has(config.RoleEtcd) {
		return nil
	}
	if seat, read := etcd.OwnSeat.Get(m.Graph); read && seat == nil {
		return nil
	}
	err := m.Cluster.Disruptions.MayRemove(ctx, current.Settings.Node)
	if err == nil && !dryRun {
		err = m.Cluster.Disruptions.Remove(ctx, current.Settings.Node, func() error { return nil })
	}
	if err != nil {
		return fmt.Errorf("the node cannot give up the etcd role yet: %w", err)
	}
	return nil
}

// restores reports whether next ends the node's member anyway, and comes when there may be no quorum to ask.
func restores(current, next *document.Config) bool { return next.Trust.Epoch > current.Trust.Epoch }
