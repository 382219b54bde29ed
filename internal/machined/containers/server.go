package containers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs/podlog"
	"github.com/keelson-os/keelson/internal/machined/platform"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

const (
	// answerTime is how long a containerd that hangs is waited for.
	answerTime = 10 * time.Second
	// batchSize is about how much of a log goes into one message.
	batchSize = 32 << 10
)

// Server implements containersv1.ContainerServiceServer.
type Server struct {
	containersv1.UnimplementedContainerServiceServer

	graph    *graph.Graph
	hardware bool
	sessions sessions
}

// New returns a server, whose debug sessions need its controllers to run.
func New(g *graph.Graph, p platform.Platform) *Server { return &Server{graph: g, hardware: p.Hardware} }

func refusal(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}

// ListContainers implements containersv1.ContainerServiceServer.
func (s *Server) ListContainers(ctx context.Context, request *containersv1.ListContainersRequest) (*containersv1.ListContainersResponse, error) {
	c, err := containerd.Dial(containerd.Socket)
	if err != nil {
		return nil, refusal(err)
	}
	defer func() { _ = c.Close() }()
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	found, err := list(ctx, cri.NewRuntimeServiceClient(c.Conn().(grpc.ClientConnInterface)), request.GetAll())
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "containerd cannot list its containers (%s); see: osctl logs containerd", status.Convert(err).Message())
	}
	return &containersv1.ListContainersResponse{Containers: found}, nil
}

func list(ctx context.Context, runtime cri.RuntimeServiceClient, all bool) (found []*containersv1.Container, err error) {
	response, err := runtime.ListContainers(ctx, &cri.ListContainersRequest{})
	for _, c := range response.GetContainers() {
		// A container that has just been removed has no status, and is listed without.
		detail, _ := runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.GetId()})
		found = append(found, &containersv1.Container{
			Id: c.GetId(), Namespace: c.GetLabels()["io.kubernetes.pod.namespace"], Pod: c.GetLabels()["io.kubernetes.pod.name"],
			Name: c.GetMetadata().GetName(), Restarts: c.GetMetadata().GetAttempt(), Created: timestamppb.New(time.Unix(0, c.GetCreatedAt())),
			Image:    cmp.Or(c.GetImage().GetUserSpecifiedImage(), detail.GetStatus().GetImage().GetImage(), c.GetImage().GetImage()),
			State:    strings.ToLower(strings.TrimPrefix(c.GetState().String(), "CONTAINER_")),
			ExitCode: detail.GetStatus().GetExitCode(), Reason: detail.GetStatus().GetReason(),
		})
	}
	byName := func(a, b *containersv1.Container) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetPod(), b.GetPod()), cmp.Compare(a.GetName(), b.GetName()))
	}
	slices.SortFunc(found, func(a, b *containersv1.Container) int {
		return cmp.Or(byName(a, b), b.GetCreated().AsTime().Compare(a.GetCreated().AsTime()))
	})
	if !all {
		found = slices.CompactFunc(found, func(a, b *containersv1.Container) bool { return byName(a, b) == 0 })
	}
	return found, err
}

// ContainerLogs implements containersv1.ContainerServiceServer.
func (s *Server) ContainerLogs(request *containersv1.ContainerLogsRequest, stream containersv1.ContainerService_ContainerLogsServer) error {
	query := podlog.Query{
		Name:     podlog.Name{Namespace: request.GetNamespace(), Pod: request.GetPod(), Container: request.GetContainer()},
		Previous: request.GetPrevious(), Tail: int(request.GetTail()), Follow: request.GetFollow(),
	}
	if request.GetAfter() != nil {
		query.After = request.GetAfter().AsTime()
	}
	var batch []*containersv1.LogLine
	size := 0
	flush := func() (err error) {
		if len(batch) > 0 {
			err = stream.Send(&containersv1.ContainerLogsResponse{Lines: batch})
		}
		batch, size = nil, 0
		return err
	}
	err := podlog.Stream(stream.Context(), podlog.Root, query, func(line podlog.Line) error {
		sent := &containersv1.LogLine{Stderr: line.Stderr, Text: line.Text}
		if !line.Time.IsZero() {
			sent.Time = timestamppb.New(line.Time)
		}
		const overhead = 32
		if batch, size = append(batch, sent), size+len(line.Text)+overhead; size < batchSize {
			return stream.Context().Err()
		}
		return flush()
	}, flush)
	if errors.Is(err, podlog.ErrNotFound) {
		return status.Error(codes.NotFound, err.Error())
	}
	return refusal(err)
}
