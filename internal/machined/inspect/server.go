package inspect

import (
	"context"
	"strings"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/graph"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// Server implements inspectv1.InspectServiceServer.
type Server struct {
	inspectv1.UnimplementedInspectServiceServer

	graph *graph.Graph
	// walking lets one walk at a time compete with etcd and the pods for the disk.
	walking *semaphore.Weighted
}

// NewServer returns the server of the node whose graph is g.
func NewServer(g *graph.Graph) *Server { return &Server{graph: g, walking: semaphore.NewWeighted(1)} }

// Graph implements inspectv1.InspectServiceServer.
func (s *Server) Graph(context.Context, *inspectv1.GraphRequest) (*inspectv1.GraphResponse, error) {
	reply := &inspectv1.GraphResponse{}
	for _, shape := range s.graph.Shapes() {
		controller := &inspectv1.Controller{Name: shape.Name, Inputs: shape.Inputs, Outputs: shape.Outputs}
		for _, w := range shape.Waits {
			controller.Waits = append(controller.Waits, &inspectv1.Wait{Reason: text(w.Reason), Fault: w.Fault})
		}
		reply.Controllers = append(reply.Controllers, controller)
	}
	return reply, nil
}

// text makes a name from the kernel fit for protobuf, which would refuse a whole
// answer for one byte that is not UTF-8.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

func cannot(what string, err error) error {
	return status.Errorf(codes.FailedPrecondition, "cannot %s: %v", what, err)
}
