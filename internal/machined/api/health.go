package api

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// healthInterval is how often a watched node looks at itself.
const healthInterval = time.Second

// healthServer implements gRPC's health protocol. The empty name stands for the
// node, which serves when it is ready. A service serves whenever it answers.
type healthServer struct {
	healthv1.UnimplementedHealthServer
	machine *Machine
	server  *grpc.Server
}

func (h healthServer) of(ctx context.Context, service string) *healthv1.HealthCheckResponse {
	state := healthv1.HealthCheckResponse_SERVING
	if service == "" {
		if now, _ := h.machine.Status(ctx, &machinev1.StatusRequest{}); !now.GetReady() {
			state = healthv1.HealthCheckResponse_NOT_SERVING
		}
	} else if _, known := h.server.GetServiceInfo()[service]; !known {
		state = healthv1.HealthCheckResponse_SERVICE_UNKNOWN
	}
	return &healthv1.HealthCheckResponse{Status: state}
}

func (h healthServer) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	reply := h.of(ctx, request.GetService())
	if reply.GetStatus() == healthv1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Errorf(codes.NotFound, "the node has no service %.80q; leave the name empty to ask about the node", request.GetService())
	}
	return reply, nil
}

func (h healthServer) List(ctx context.Context, _ *healthv1.HealthListRequest) (*healthv1.HealthListResponse, error) {
	all := map[string]*healthv1.HealthCheckResponse{"": h.of(ctx, "")}
	for service := range h.server.GetServiceInfo() {
		all[service] = h.of(ctx, service)
	}
	return &healthv1.HealthListResponse{Statuses: all}, nil
}

func (h healthServer) Watch(request *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	ctx := stream.Context()
	for last := healthv1.HealthCheckResponse_UNKNOWN; ; {
		if now := h.of(ctx, request.GetService()); now.GetStatus() != last {
			if err := stream.Send(now); err != nil {
				return err
			}
			last = now.GetStatus()
		}
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-time.After(healthInterval):
		}
	}
}
