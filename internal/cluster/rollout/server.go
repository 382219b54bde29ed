package rollout

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// surveyTimeout keeps a silent apiserver from hiding what etcd has said.
const surveyTimeout = 25 * time.Second

// Server implements rolloutv1.RolloutServiceServer. The API's guard has checked the caller.
type Server struct {
	rolloutv1.UnimplementedRolloutServiceServer

	Graph       *graph.Graph
	Etcd        *etcd.Clients
	Disruptions *etcd.Disruptions

	snapshotting sync.Mutex
}

// elsewhere makes an error one that another server, or a later call, may not meet.
func elsewhere(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Unavailable, err.Error())
}

func (s *Server) serving() error {
	_, refused := resources.Refused.Get(s.Graph)
	balancer, _ := resources.Balancer.GetID(s.Graph, resources.Etcd)
	switch {
	case s.Graph.TearingDown():
		return elsewhere(errors.New("the node is going down"))
	case refused || len(balancer.Healthy) == 0:
		return elsewhere(etcd.ErrNoQuorum)
	}
	return nil
}

func (s *Server) kubernetes() (*kubeapi.Client, error) {
	cfg, configured := resources.Config.Get(s.Graph)
	admin, issued := resources.Credentials.GetID(s.Graph, resources.Admin)
	if !configured || !issued || !cfg.Settings.Spec.Roles.Has(config.RoleControlPlane) {
		return nil, errors.New("no control plane answers")
	}
	return kubeapi.New(admin.Kubeconfig)
}

// Survey implements rolloutv1.RolloutServiceServer.
func (s *Server) Survey(ctx context.Context, request *rolloutv1.SurveyRequest) (*rolloutv1.SurveyResponse, error) {
	if err := s.serving(); err != nil {
		return nil, err
	}
	reply := &rolloutv1.SurveyResponse{}
	if err := s.surveyEtcd(ctx, reply); err != nil {
		return nil, elsewhere(err)
	}
	records, _ := resources.Records.Get(s.Graph)
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if record := records[name]; !record.Removed && !record.Outdated {
			reply.Joined = append(reply.Joined, name)
		}
	}
	if err := s.surveyKubernetes(ctx, request.GetEvictions(), reply); err != nil {
		reply.KubernetesError = err.Error()
	}
	return reply, nil
}

func (s *Server) surveyEtcd(ctx context.Context, reply *rolloutv1.SurveyResponse) error {
	members, err := s.Etcd.Observe(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		reply.Members = append(reply.Members, &rolloutv1.Member{Name: m.Name, Learner: m.Learner, Healthy: m.Healthy, Leader: m.Leader})
	}
	if reply.Disrupted, err = s.Disruptions.Disrupted(ctx); err != nil {
		return err
	}
	client, err := s.Etcd.Cluster()
	if err != nil {
		return etcd.ErrNoQuorum
	}
	reply.Holder, reply.Record, err = ledger{client}.read(ctx)
	return err
}

func (s *Server) surveyKubernetes(ctx context.Context, evictions bool, reply *rolloutv1.SurveyResponse) error {
	client, err := s.kubernetes()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	nodes, err := kubeapi.List(ctx, client, kubeapi.Nodes(""))
	var obstacles map[string]string
	if err == nil && evictions {
		obstacles, err = node.Obstacles(ctx, client)
	}
	for _, n := range nodes {
		reply.Nodes = append(reply.Nodes, &rolloutv1.KubernetesNode{Name: n.Name, Marked: node.Marked(&n), Obstacle: obstacles[n.Name]})
	}
	return err
}

// HandOver implements rolloutv1.RolloutServiceServer.
func (s *Server) HandOver(ctx context.Context, request *rolloutv1.HandOverRequest) (*rolloutv1.HandOverResponse, error) {
	if err := s.serving(); err != nil {
		return nil, err
	}
	return &rolloutv1.HandOverResponse{}, elsewhere(s.Etcd.HandOver(ctx, request.GetNode()))
}

// Drain implements rolloutv1.RolloutServiceServer.
func (s *Server) Drain(ctx context.Context, request *rolloutv1.DrainRequest) (*rolloutv1.DrainResponse, error) {
	return &rolloutv1.DrainResponse{}, s.onNode(request.GetNode(), func(client *kubeapi.Client) error {
		if err := node.Cordon(ctx, client, request.GetNode()); err != nil {
			return refusal(err)
		}
		if err := node.Evict(ctx, client, request.GetNode()); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		return nil
	})
}

// Uncordon implements rolloutv1.RolloutServiceServer.
func (s *Server) Uncordon(ctx context.Context, request *rolloutv1.UncordonRequest) (*rolloutv1.UncordonResponse, error) {
	return &rolloutv1.UncordonResponse{}, s.onNode(request.GetNode(), func(client *kubeapi.Client) error {
		return refusal(node.Uncordon(ctx, client, request.GetNode()))
	})
}

func (s *Server) onNode(name string, do func(*kubeapi.Client) error) error {
	if name == "" {
		return status.Error(codes.InvalidArgument, "name a node")
	}
	client, err := s.kubernetes()
	if err != nil {
		return elsewhere(err)
	}
	defer client.Close()
	return do(client)
}

// refusal tells an apiserver that says no from one that is away, or just starting.
func refusal(err error) error {
	if code := kubeapi.Code(err); code/100 == 4 && code != http.StatusTooManyRequests {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return elsewhere(err)
}
