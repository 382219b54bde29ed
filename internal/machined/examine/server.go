package examine

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/volumes"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

const (
	leastPatience = time.Second
	mostPatience  = 10 * time.Second
)

// Server implements doctorv1.DoctorServiceServer.
type Server struct {
	doctorv1.UnimplementedDoctorServiceServer

	Graph *graph.Graph
	disk  syncTimer
}

// Examine implements doctorv1.DoctorServiceServer.
func (s *Server) Examine(context.Context, *doctorv1.ExamineRequest) (*doctorv1.ExamineResponse, error) {
	g := s.Graph
	clock, _ := resources.TrustedClock.Get(g)
	settings, _ := resources.Settings.Get(g)
	apiservers, _ := resources.Balancer.GetID(g, resources.APIServer)
	backups, _ := resources.Notices.GetID(g, "backup")
	registered, _ := node.Registered.Get(g)
	release, _ := artifact.ReadInstalled(artifact.ReleaseFile) // Without it the version stays empty.
	reply := &doctorv1.ExamineResponse{
		Time: timestamppb.Now(), ClockSynced: clock.Synced,
		Controllers: controllers(g.Shapes()), Services: describe(resources.Service.List(g), service),
		Certificates: describe(resources.Credentials.List(g), certificate), CertificateLifetime: durationpb.New(settings.Upkeep.Lifetime()),
		Volumes: slices.Concat(describe(resources.Volume.List(g), volume), describe(volumes.Mounts.List(g), extraVolume)),
		Members: describe(etcd.Members.List(g), member), Joined: slices.Sorted(maps.Keys(joined(g))),
		Apiservers: apiservers.Healthy, BackupNotices: backups, KubernetesVersion: release.Kubernetes, KubeletPort: uint32(registered.KubeletPort),
	}
	reply.OverlayAddress, _ = overlay(settings)
	if own, answers := etcd.Local.Get(g); answers {
		reply.Etcd = &doctorv1.Etcd{Healthy: own.Healthy, Fullness: uint32(own.Fullness), Full: own.Full, Corrupt: own.Corrupt}
	}
	return reply, nil
}

// Probe implements doctorv1.DoctorServiceServer.
func (s *Server) Probe(ctx context.Context, request *doctorv1.ProbeRequest) (*doctorv1.ProbeResponse, error) {
	reply := &doctorv1.ProbeResponse{}
	cfg, configured := resources.Config.Get(s.Graph)
	if !configured {
		return reply, nil
	}
	patience := min(max(request.GetPatience().AsDuration(), leastPatience), mostPatience)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	servers, _ := resources.Servers.Get(s.Graph)
	host, _ := resources.Host.Get(s.Graph)
	registered, _ := node.Registered.Get(s.Graph)
	_, peers := overlay(cfg.Settings)
	reply.Connections = slices.Concat(toServers(cfg.Settings, servers), toKubelets(cfg.Settings, joined(s.Graph), registered.KubeletPort), peers)
	reply.Lookups = namesIn(cfg)

	var probes sync.WaitGroup
	for _, c := range reply.GetConnections() {
		probes.Go(func() { c.Outcome = connect(ctx, c.GetAddress(), c.GetPort()) })
	}
	for _, address := range host.Nameservers {
		server := &doctorv1.Nameserver{Address: address.String()}
		reply.Nameservers = append(reply.Nameservers, server)
		probes.Go(func() { server.Outcome = askNameserver(ctx, server.GetAddress(), dnsPort) })
	}
	for _, l := range reply.GetLookups() {
		probes.Go(func() { l.Outcome = lookUp(ctx, l.GetName()) })
	}
	if seat, _ := etcd.OwnSeat.Get(s.Graph); seat != nil {
		probes.Go(func() { reply.EtcdSync = s.disk.measure(ctx, layout.EtcdDir, patience) })
	}
	if credentials, ok := resources.Credentials.GetID(s.Graph, resources.KubeletClient); ok {
		reply.Containers = unready(ctx, credentials.Kubeconfig, cfg.Settings.Node)
		reply.Registries = askRegistries(ctx, cfg, reply.GetContainers())
	}
	probes.Wait()
	return reply, nil
}

// describe turns resources into facts, in the order of their IDs. It leaves out those that are nil.
func describe[T, Fact any](all map[string]T, fact func(id string, value T) *Fact) (facts []*Fact) {
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if f := fact(id, all[id]); f != nil {
			facts = append(facts, f)
		}
	}
	return facts
}

func controllers(shapes []graph.Shape) []*doctorv1.Controller {
	all := make([]*doctorv1.Controller, len(shapes))
	for i, shape := range shapes {
		c := &doctorv1.Controller{Name: shape.Name, Inputs: shape.Inputs, Outputs: shape.Outputs}
		for _, w := range shape.Waits {
			if w.Fault {
				c.Faults = append(c.Faults, w.Reason)
			} else {
				c.Waits = append(c.Waits, w.Reason)
			}
		}
		all[i] = c
	}
	return all
}

func service(name string, status resources.Status) *doctorv1.Service {
	s := &doctorv1.Service{Name: name, Healthy: status.Healthy, Exits: uint32(status.Exits), LastExit: status.LastExit, Customized: status.Spec.Customized}
	if status.PID != 0 {
		s.Uptime = durationpb.New(time.Since(status.Started))
	}
	return s
}

func certificate(name string, files resources.CredentialFiles) *doctorv1.Certificate {
	pair, err := tls.LoadX509KeyPair(files.Pair, files.Pair)
	if err != nil {
		return &doctorv1.Certificate{Name: name}
	}
	return &doctorv1.Certificate{Name: name, NotBefore: timestamppb.New(pair.Leaf.NotBefore), NotAfter: timestamppb.New(pair.Leaf.NotAfter)}
}

func volume(name string, status resources.VolumeStatus) *doctorv1.Volume {
	var stat unix.Statfs_t
	if unix.Statfs(status.Path, &stat) != nil {
		return nil // Its controller waits, and says why.
	}
	block := uint64(stat.Bsize)
	return &doctorv1.Volume{
		Name: name, Path: status.Path, UsedBytes: (stat.Blocks - stat.Bfree) * block, FreeBytes: stat.Bavail * block, Inodes: stat.Files, FreeInodes: stat.Ffree,
	}
}

func extraVolume(name string, mount volumes.Mount) *doctorv1.Volume {
	return volume("volumes."+name, mount.VolumeStatus)
}

func member(name string, listed etcd.Listed) *doctorv1.Member {
	return &doctorv1.Member{Name: name, Learner: listed.Learner}
}

func joined(g *graph.Graph) map[string]resources.Record {
	records, _ := resources.Records.Get(g)
	records = maps.Clone(records)
	maps.DeleteFunc(records, func(_ string, r resources.Record) bool { return r.Removed })
	return records
}
