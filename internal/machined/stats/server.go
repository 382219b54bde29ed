package stats

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/volumes"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// etcdTimeout keeps a member that hangs from holding up the other figures.
const etcdTimeout = time.Second

// Server implements statsv1.StatsServiceServer.
type Server struct {
	statsv1.UnimplementedStatsServiceServer

	Graph  *graph.Graph
	Etcd   *etcd.Clients
	Kernel Kernel
}

// Sample implements statsv1.StatsServiceServer.
func (s *Server) Sample(ctx context.Context, _ *statsv1.SampleRequest) (*statsv1.SampleResponse, error) {
	reply := &statsv1.SampleResponse{Etcd: s.Cluster(ctx), Volumes: s.Volumes()}
	// The counters are read together, after all that may take time.
	reply.Services = s.services()
	s.Kernel.read(reply)
	return reply, nil
}

// Volumes leaves out any that is being unmounted.
func (s *Server) Volumes() []*statsv1.Volume {
	var all []*statsv1.Volume
	seen := map[uint64]bool{}
	add := func(name, path string) {
		var file unix.Stat_t
		var fs unix.Statfs_t
		if errors.Join(unix.Stat(path, &file), unix.Statfs(path, &fs)) != nil || seen[file.Dev] {
			return
		}
		seen[file.Dev] = true
		// What is reserved for root counts as neither used nor free, as in df.
		block := uint64(fs.Bsize)
		all = append(all, &statsv1.Volume{
			Name: name, SizeBytes: (fs.Blocks - fs.Bfree + fs.Bavail) * block, AvailableBytes: fs.Bavail * block, OnHost: !s.Kernel.Hardware,
		})
	}
	partitions, extra := resources.Volume.List(s.Graph), volumes.Mounts.List(s.Graph)
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		add(name, partitions[name].Path)
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		add(name, extra[name].Path)
	}
	return all
}

func (s *Server) services() []*statsv1.Service {
	all := []*statsv1.Service{process("machined", resources.Status{PID: os.Getpid(), Healthy: true})}
	statuses := resources.Service.List(s.Graph)
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		all = append(all, process(name, statuses[name]))
	}
	return all
}

// process gives no figures for one that has just exited.
func process(name string, status resources.Status) *statsv1.Service {
	service := &statsv1.Service{Name: name, Running: status.PID != 0, Healthy: status.Healthy, Restarts: uint32(status.Restarts)}
	p, err := procfs.NewProc(status.PID)
	if err != nil {
		return service
	}
	if stat, err := p.Stat(); err == nil {
		service.CpuNanoseconds = nanoseconds(stat.CPUTime())
	}
	if memory, err := p.NewStatus(); err == nil {
		// The services share the pages of one program, which RSS would count for each.
		service.MemoryBytes = memory.RssAnon
	}
	return service
}

// Cluster returns nil on a node without the etcd role.
func (s *Server) Cluster(ctx context.Context) *statsv1.Etcd {
	settings, _ := resources.Settings.Get(s.Graph)
	if !settings.Spec.Roles.Has(config.RoleEtcd) {
		return nil
	}
	local, answers := etcd.Local.Get(s.Graph)
	balancer, _ := resources.Balancer.GetID(s.Graph, resources.Etcd)
	cluster := &statsv1.Etcd{Healthy: local.Healthy, Full: local.Full, Corrupt: local.Corrupt}
	members := etcd.Members.List(s.Graph)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		cluster.Members = append(cluster.Members, &statsv1.EtcdMember{
			// The list of a member that does not answer is its last, and the leader may have changed.
			Name: name, Learner: members[name].Learner, Leader: answers && members[name].Leader, Healthy: slices.Contains(balancer.Healthy, name),
		})
	}
	if answers {
		status, _ := s.askMember(ctx, settings.Node) // Its figures are then zero.
		cluster.DatabaseBytes, cluster.QuotaBytes = uint64(status.GetDbSize()), uint64(status.GetDbSizeQuota())
		cluster.Revision = uint64(status.GetHeader().GetRevision())
	}
	return cluster
}

func (s *Server) askMember(ctx context.Context, self string) (*etcdserverpb.StatusResponse, error) {
	client, err := s.Etcd.Own(self)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	return etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
}
