package api

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/cluster/recovery"
	"github.com/keelson-os/keelson/internal/machined/config"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/install"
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
	Recovery *recovery.Server
	Others   Others
	// Installer is set only on a node that runs from a medium.
	Installer *install.Installer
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
	}
	m.reportWaits(cfg, reply)
	m.reportConfig(cfg, reply)
	m.reportImage(reply)
	if configured {
		m.reportAdmission(reply)
	}
	if vip, _ := resources.VIP.Get(m.Graph); vip.Link != "" {
		reply.Notices = append(reply.Notices, fmt.Sprintf("holds the virtual IP %s on %s", vip.Address, vip.Link))
	}
	notices := resources.Notices.List(m.Graph)
	for _, subject := range slices.Sorted(maps.Keys(notices)) {
		reply.Notices = append(reply.Notices, notices[subject]...)
	}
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

// reportAdmission has osctl raise the generation to one that the cluster takes. It
// comes after the waits were read, so that a node is never ready without it.
func (m *Machine) reportAdmission(reply *machinev1.StatusResponse) {
	refusal, _ := resources.Refused.Get(m.Graph)
	recorded, _ := join.Recorded.Get(m.Graph)
	switch {
	case refusal.Generation > reply.Generation:
		reply.AdmissionGeneration = refusal.Generation
	// After a rollback the node keeps the newer settings, and says so itself.
	case recorded > reply.Generation && len(m.Config.Notices()) == 0:
		reply.AdmissionGeneration = recorded + 1
		reply.Notices = append(reply.Notices, fmt.Sprintf(
			"The cluster keeps the roles, labels and taints of generation %d, which is later than the node's. Run: osctl apply-config", recorded))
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
