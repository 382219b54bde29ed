package api

import (
	"context"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/upgrade"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

const changeOfImage = "a change of its image"

// Power returns the way down for a change of the image. Unlike a reboot, that
// never goes without the disruption key.
func (m *Machine) Power() upgrade.Power {
	return upgrade.Power{
		TakeTurn: func(ctx context.Context, force bool) (func(), error) {
			cfg, configured := resources.Config.Get(m.Graph)
			if !configured {
				return func() {}, nil
			}
			return m.Cluster.Disruptions.Stop(ctx, cfg.Settings.Node, changeOfImage, force)
		},
		Reboot: RebootFor(changeOfImage),
	}
}

// reportImage comes after the waits were read: an image that has fallen back or
// passed shows here before its wait goes.
func (m *Machine) reportImage(reply *machinev1.StatusResponse) {
	image := m.Upgrade.Summary()
	reply.RootHash, reply.OnTrial, reply.UpgradeFailure = image.RootHash, image.OnTrial, image.Failure
	reply.Notices = append(m.Config.Notices(), image.Notices...)
}
