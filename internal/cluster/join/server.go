package join

import (
	"context"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/firewall"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/cluster/registry"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Server answers other nodes. The API's guard has checked who they are.
type Server struct {
	clusterv1.UnimplementedClusterServiceServer

	Graph       *graph.Graph
	Directory   *directory.Directory
	Registry    *registry.Registry
	Etcd        *etcd.Clients
	Disruptions *etcd.Disruptions
	Callers     *firewall.Callers
}

var errNotServing = status.Error(codes.FailedPrecondition, "this node does not reach etcd; see osctl status, or ask another etcd or control-plane node")

// serving reports whether the node can speak for the cluster. A founder cannot
// until it has noted that it voted: before that it might found again.
func (s *Server) serving() bool {
	_, joined := resources.Cluster.Get(s.Graph)
	_, refused := resources.Refused.Get(s.Graph)
	_, mirrored := resources.Records.Get(s.Graph)
	balancer, _ := resources.Balancer.GetID(s.Graph, resources.Etcd)
	seat, _ := etcd.OwnSeat.Get(s.Graph)
	founding := seat != nil && seat.Founder && !seat.Voted
	return joined && !refused && mirrored && len(balancer.Healthy) > 0 && !founding && !s.Graph.TearingDown()
}

// Describe implements clusterv1.ClusterServiceServer.
func (s *Server) Describe(ctx context.Context, request *clusterv1.DescribeRequest) (*clusterv1.DescribeResponse, error) {
	s.Callers.Note(peer.From(ctx), request.GetAddress())
	// Before the node has read its disk, "no cluster" would be consent that it cannot give.
	if _, read := etcd.OwnSeat.Get(s.Graph); !read {
		return nil, status.Error(codes.Unavailable, "the node is still starting")
	}
	if caller := peer.From(ctx); caller.Roles.Server() {
		s.Directory.Announce(caller.Name, request.GetAddress())
	}
	cluster, _ := resources.Cluster.Get(s.Graph)
	records, _ := resources.Records.Get(s.Graph)
	reply := &clusterv1.DescribeResponse{ClusterId: cluster.ID, Epoch: cluster.Epoch, Serving: s.serving(), Servers: directory.Joined(records)}
	cfg, _ := resources.Config.Get(s.Graph)
	reply.Founder = cfg.Settings.Founder == cfg.Settings.Node
	_, reply.Refused = resources.Refused.Get(s.Graph)
	if own, ok := resources.Addresses.Get(s.Graph); ok {
		reply.Address = own.Node[0].String()
	}
	return reply, nil
}

// Admit implements clusterv1.ClusterServiceServer.
func (s *Server) Admit(ctx context.Context, request *clusterv1.AdmitRequest) (*clusterv1.AdmitResponse, error) {
	if !s.serving() {
		return nil, errNotServing
	}
	caller := peer.From(ctx)
	cfg, _ := resources.Config.Get(s.Graph)
	settings, err := cfg.Trust.OpenSettings(request.GetSettings())
	if err != nil {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	if settings.Node != caller.Name {
		return nil, status.Errorf(codes.PermissionDenied, "the settings are for %s, and the certificate for %s", settings.Node, caller.Name)
	}
	for _, role := range settings.Spec.Roles {
		if !caller.Roles.Has(role) {
			return nil, status.Errorf(codes.PermissionDenied, "the certificate of %s lacks the role %s", caller.Name, role)
		}
	}
	records, _ := resources.Records.Get(s.Graph)
	refusal, err := s.Registry.Admit(ctx, caller.Name, resources.Record{
		Key: caller.Key, Generation: settings.Generation, Roles: settings.Spec.Roles,
		Addresses: parseAddresses(request.GetAddresses()), Labels: settings.Spec.Labels, Taints: settings.Spec.Taints,
		Release: registry.Release(request.GetVersion()),
	}, registry.Floor(records, caller.Name))
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if refusal == nil {
		s.Registry.KeepSettings(ctx, caller.Name, settings.Generation, request.GetSettings())
	}
	members, err := s.Etcd.List(ctx)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	cluster, _ := resources.Cluster.Get(s.Graph)
	reply := &clusterv1.AdmitResponse{ClusterId: cluster.ID, Epoch: cluster.Epoch}
	for _, m := range members {
		reply.EtcdMembers = append(reply.EtcdMembers, m.ID)
	}
	if refusal != nil {
		reply.AdmissionGeneration, reply.Removed, reply.NeedsVersion = refusal.Generation, refusal.Removed, refusal.NeedsVersion
	}
	return reply, nil
}

// parseAddresses keeps one address for each of the two families at most.
func parseAddresses(texts []string) []netip.Addr {
	var addresses []netip.Addr
	for _, text := range texts {
		if ip, err := netip.ParseAddr(text); err == nil && len(addresses) < 2 {
			addresses = append(addresses, ip.Unmap())
		}
	}
	return addresses
}

// AddLearner implements clusterv1.ClusterServiceServer.
func (s *Server) AddLearner(ctx context.Context, _ *clusterv1.AddLearnerRequest) (*clusterv1.AddLearnerResponse, error) {
	caller := peer.From(ctx)
	if !caller.Roles.Has(config.RoleEtcd) {
		return nil, status.Errorf(codes.PermissionDenied, "%s has no etcd role", caller.Name)
	}
	if !s.serving() {
		return nil, errNotServing
	}
	seat, err := s.Disruptions.AddLearner(ctx, caller.Name)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &clusterv1.AddLearnerResponse{MemberId: seat.ID, InitialCluster: seat.InitialCluster}, nil
}

// SignKubelet implements clusterv1.ClusterServiceServer.
func (s *Server) SignKubelet(ctx context.Context, request *clusterv1.SignKubeletRequest) (*clusterv1.SignKubeletResponse, error) {
	caller := peer.From(ctx)
	if !caller.Roles.Kubelet() {
		return nil, status.Errorf(codes.PermissionDenied, "%s runs no kubelet", caller.Name)
	}
	cfg, _ := resources.Config.Get(s.Graph)
	servers, _ := resources.Servers.Get(s.Graph)
	records, mirrored := resources.Records.Get(s.Graph)
	if !mirrored {
		return nil, errNotServing
	}
	certificate, err := pki.Issuer{Config: cfg, Servers: servers, Records: records}.Sign(pki.Request{
		Node: caller.Name, Use: request.GetUse(), PublicKey: request.GetPublicKey(),
		Addresses: parseAddresses(request.GetAddresses()), From: caller.Address,
	})
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &clusterv1.SignKubeletResponse{Certificate: certificate}, nil
}
