package api

import (
	"github.com/keelson-os/keelson/internal/deploy/launch"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

func (m *Machine) deployState() *machinev1.DeployState {
	s, ok := launch.Deployment.Get(m.Graph)
	if !ok {
		return nil
	}
	return &machinev1.DeployState{
		Generation: s.Generation, SecretsGeneration: s.SecretsGeneration, Revision: s.Revision, Digest: s.Digest,
		Settled: s.Tried && !s.Held, Pending: s.Pending, Failures: s.Failures, Kept: s.Kept,
	}
}
