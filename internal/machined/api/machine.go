package api

import (
	"context"
	"errors"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/machined/config"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/upgrade"
	"github.com/keelson-os/keelson/internal/version"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Machine implements machinev1.MachineServiceServer.
type Machine struct {
	machinev1.UnimplementedMachineServiceServer

	Graph    *graph.Graph
	Platform platform.Platform
	Config   *config.Store
	Services *service.Supervisor
	Cluster  *join.Server
	Upgrade  *upgrade.Node
	// InstanceID names this run of machined, and Exit ends it.
	InstanceID string
	Exit       func()

	// reached is the config for which the whole graph has once come to rest with nothing to wait for.
	reached atomic.Pointer[document.Config]
}

// failure passes on an error that is already in words for people.
func failure(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}

// Status implements machinev1.MachineServiceServer.
func (m *Machine) Status(context.Context, *machinev1.StatusRequest) (*machinev1.StatusResponse, error) {
	reply := &machinev1.StatusResponse{Version: version.Version, BootId: m.Platform.BootID, InstanceId: m.InstanceID}
	own, _ := resources.Addresses.Get(m.Graph)
	for _, ip := range own.Node {
		reply.Addresses = append(reply.Addresses, ip.String())
	}
	cluster, _ := resources.Cluster.Get(m.Graph)
	reply.ClusterId, reply.Etcd = cluster.ID, m.etcdRole()
	cfg, configured := resources.Config.Get(m.Graph)
	if configured {
		reply.Name, reply.Roles, reply.Generation = cfg.Settings.Node, cfg.Settings.Spec.Roles.Strings(), cfg.Settings.Generation
		if refusal, _ := resources.Refused.Get(m.Graph); refusal.Generation > reply.Generation {
			reply.AdmissionGeneration = refusal.Generation
		}
	}
	m.reportWaits(cfg, reply)
	m.reportImage(reply)
	reply.Ready = configured && len(reply.WaitingFor) == 0 && !reply.OnTrial
	return reply, nil
}

func (m *Machine) reportWaits(cfg *document.Config, reply *machinev1.StatusResponse) {
	if m.Graph.TearingDown() {
		reply.WaitingFor = []*machinev1.Wait{{Controller: "power", Reason: "the node to go down"}}
		return
	}
	settled := m.Graph.Settled()
	for _, w := range m.Graph.Waiting() {
		if w.Fault {
			// Until the graph has settled, the fault may be that of the config before.
			if settled {
				reply.ConfigErrors = append(reply.ConfigErrors, w.Reason)
			}
			w.Reason = "a config that it can carry out: " + w.Reason
		}
		reply.WaitingFor = append(reply.WaitingFor, &machinev1.Wait{Controller: w.Controller, Reason: w.Reason})
	}
	switch {
	case len(reply.WaitingFor) > 0:
	case settled:
		m.reached.Store(cfg)
	case m.reached.Load() != cfg:
		reply.WaitingFor = []*machinev1.Wait{{Controller: "config", Reason: "the controllers to take in the config"}}
	}
}

// etcdRole goes by the node's seat while its member does not answer.
func (m *Machine) etcdRole() machinev1.EtcdRole {
	seat, _ := etcd.OwnSeat.Get(m.Graph)
	local, answers := etcd.Local.Get(m.Graph)
	switch {
	case seat == nil:
		return machinev1.EtcdRole_ETCD_ROLE_UNSPECIFIED
	case seat.Voted || seat.Founder || (answers && !local.Learner):
		return machinev1.EtcdRole_ETCD_ROLE_VOTER
	}
	return machinev1.EtcdRole_ETCD_ROLE_LEARNER
}

// GetConfig implements machinev1.MachineServiceServer.
func (m *Machine) GetConfig(context.Context, *machinev1.GetConfigRequest) (*machinev1.GetConfigResponse, error) {
	cfg, configured := resources.Config.Get(m.Graph)
	if !configured {
		return &machinev1.GetConfigResponse{}, nil
	}
	return &machinev1.GetConfigResponse{
		Trust: cfg.Bundle.Trust, Settings: cfg.Bundle.Settings,
		SecretsGeneration: cfg.Secrets.Generation, SecretsDigest: document.Digest(cfg.Secrets),
	}, nil
}

// ApplyConfig implements machinev1.MachineServiceServer.
func (m *Machine) ApplyConfig(ctx context.Context, request *machinev1.ApplyConfigRequest) (*machinev1.ApplyConfigResponse, error) {
	update := document.Bundle{Trust: request.GetTrust(), Secrets: request.GetSecrets(), Settings: request.GetSettings()}
	next, changed, err := m.Config.Apply(ctx, update, true)
	if err == nil {
		if err := m.leaveEtcdFor(ctx, next, request.GetDryRun()); err != nil {
			return nil, failure(err)
		}
		next, changed, err = m.Config.Apply(ctx, update, request.GetDryRun())
	}
	if errors.Is(err, config.ErrStorage) {
		return nil, failure(err)
	} else if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &machinev1.ApplyConfigResponse{Changed: changed, Generation: next.Settings.Generation}, nil
}
