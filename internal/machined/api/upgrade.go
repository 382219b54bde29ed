package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/logs"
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

func (m *Machine) failedLog(request *machinev1.LogsRequest, w logWriter) error {
	if request.GetBoot() != -1 || request.GetFollow() {
		return status.Error(codes.InvalidArgument, "besides this boot's logs there are only those of the last boot that failed: pass --boot -1, without --follow")
	}
	saved, failed, err := m.Upgrade.FailedLogs()
	if err != nil {
		return err
	}
	if !failed {
		return status.Error(codes.NotFound, "no failed boot is on record; leave out --boot for the logs since the node was installed")
	}
	return logs.StreamFailed(layout.TrialLogDir, saved, request.GetService(), int(request.GetTail()), w)
}
