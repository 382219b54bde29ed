package api

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/install"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// install answers ApplyConfig on a node that runs from a medium. Unavailable has
// the caller send the config again, until the installed node takes it.
func (m *Machine) install(ctx context.Context, next *document.Config, dryRun bool) (*machinev1.ApplyConfigResponse, error) {
	err := m.Installer.Install(ctx, next.Settings.Spec.Install, dryRun)
	if busy, ok := errors.AsType[install.Busy](err); ok {
		return nil, status.Error(codes.Unavailable, string(busy))
	} else if err != nil {
		return nil, failure(err)
	}
	return &machinev1.ApplyConfigResponse{Changed: true, Generation: next.Settings.Generation}, nil
}
