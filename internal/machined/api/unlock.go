package api

import (
	"context"

	"github.com/keelson-os/keelson/internal/machined/disk"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// Unlock implements machinev1.MachineServiceServer.
func (m *Machine) Unlock(_ context.Context, request *machinev1.UnlockRequest) (*machinev1.UnlockResponse, error) {
	warning, err := disk.Unlock(request.GetKey())
	if err != nil {
		return nil, failure(err)
	}
	// The next machined finds the key, and starts as in any boot.
	m.Exit()
	return &machinev1.UnlockResponse{Warning: warning}, nil
}
