package api

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/volumes"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// The signals by which init is asked to take the node down.
const (
	initPID      = 1
	signalReboot = syscall.SIGINT
	signalOff    = syscall.SIGTERM
)

// takeTurn clears the way to stop the node's etcd member, if it has one.
func (m *Machine) takeTurn(ctx context.Context, reason string, force bool) (done func(), err error) {
	cfg, configured := resources.Config.Get(m.Graph)
	if !configured || force {
		return func() {}, nil
	}
	done, err = m.Cluster.Disruptions.Stop(ctx, cfg.Settings.Node, reason, false)
	return done, failure(err)
}

// goDown keeps its turn unless init could not be told. The next boot gives it back.
func (m *Machine) goDown(ctx context.Context, reason string, signal syscall.Signal, force bool) error {
	done, err := m.takeTurn(ctx, reason, force)
	if err != nil {
		return err
	}
	slog.Info("going down", "for", reason)
	if err := syscall.Kill(initPID, signal); err != nil {
		done()
		return failure(err)
	}
	return nil
}

// Reboot implements machinev1.MachineServiceServer.
func (m *Machine) Reboot(ctx context.Context, request *machinev1.RebootRequest) (*machinev1.RebootResponse, error) {
	return &machinev1.RebootResponse{}, m.goDown(ctx, "a reboot", signalReboot, request.GetForce())
}

// Shutdown implements machinev1.MachineServiceServer.
func (m *Machine) Shutdown(ctx context.Context, request *machinev1.ShutdownRequest) (*machinev1.ShutdownResponse, error) {
	return &machinev1.ShutdownResponse{}, m.goDown(ctx, "a shutdown", signalOff, request.GetForce())
}

// RestartService implements machinev1.MachineServiceServer.
func (m *Machine) RestartService(ctx context.Context, request *machinev1.RestartServiceRequest) (*machinev1.RestartServiceResponse, error) {
	switch request.GetService() {
	case "machined":
		m.Exit()
		return &machinev1.RestartServiceResponse{}, nil
	case resources.Etcd:
		done, err := m.takeTurn(ctx, "a restart", request.GetForce())
		if err != nil {
			return nil, err
		}
		defer done()
	}
	// The turn must last until the process is gone, even if the caller hangs up.
	err := m.Services.Restart(context.WithoutCancel(ctx), request.GetService())
	if errors.Is(err, service.ErrUnknown) {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	return &machinev1.RestartServiceResponse{}, failure(err)
}

// Reset implements machinev1.MachineServiceServer.
func (m *Machine) Reset(ctx context.Context, request *machinev1.ResetRequest) (*machinev1.ResetResponse, error) {
	if seat, _ := etcd.OwnSeat.Get(m.Graph); seat != nil && !request.GetForce() {
		cfg, _ := resources.Config.Get(m.Graph)
		members, err := m.Cluster.Etcd.List(ctx)
		if _, listed := members.Named(cfg.Settings.Node); listed || err != nil {
			return nil, failure(errors.New("not wiped: the node may still be a member of etcd; remove it first, or pass --force"))
		}
	}
	if _, err := resources.Volume.NeedID(m.Graph, layout.PartitionMeta); err != nil {
		return nil, failure(err)
	}
	if err := volumes.GiveUp(m.Graph, request.GetVolumes()); err != nil {
		return nil, failure(err)
	}
	if err := atomicfile.Write(layout.ResetFile, []byte(m.Platform.BootID), 0o600); err != nil {
		return nil, failure(err)
	}
	return &machinev1.ResetResponse{}, m.goDown(ctx, "a reset", signalReboot, true)
}

// RemoveNode implements machinev1.MachineServiceServer.
func (m *Machine) RemoveNode(ctx context.Context, request *machinev1.RemoveNodeRequest) (*machinev1.RemoveNodeResponse, error) {
	if request.GetName() == "" {
		return nil, status.Error(codes.InvalidArgument, "name the node to remove")
	}
	return &machinev1.RemoveNodeResponse{}, failure(m.Cluster.Remove(ctx, request.GetName(), !request.GetSkipDrain()))
}

// ListNodes implements machinev1.MachineServiceServer.
func (m *Machine) ListNodes(context.Context, *machinev1.ListNodesRequest) (*machinev1.ListNodesResponse, error) {
	records, ok := resources.Records.Get(m.Graph)
	if !ok {
		return nil, failure(errors.New("this node has not reached etcd; ask an etcd or control-plane node that has"))
	}
	reply := &machinev1.ListNodesResponse{}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		record := records[name]
		reply.Nodes = append(reply.Nodes, &machinev1.JoinedNode{Name: name, Roles: record.Roles.Strings(), Generation: record.Generation, Removed: record.Removed})
	}
	return reply, nil
}

// RebootFor returns a function that asks init to reboot, and takes no turn.
func RebootFor(reason string) func() error {
	return func() error {
		slog.Info("going down", "for", reason)
		return syscall.Kill(initPID, signalReboot)
	}
}
