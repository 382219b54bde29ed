package containers

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

// RemoveImage implements containersv1.ContainerServiceServer.
func (s *Server) RemoveImage(ctx context.Context, request *containersv1.RemoveImageRequest) (*containersv1.RemoveImageResponse, error) {
	name, err := containerd.StoredName(request.GetName())
	if err != nil {
		return nil, refusal(err)
	}
	c, err := containerd.Dial(containerd.Socket)
	if err != nil {
		return nil, refusal(err)
	}
	defer func() { _ = c.Close() }()
	containers, err := list(ctx, cri.NewRuntimeServiceClient(c.Conn().(grpc.ClientConnInterface)), false)
	if err != nil {
		return nil, refusal(fmt.Errorf("containerd cannot say which pods run %s; see: osctl logs containerd", name))
	}
	for _, container := range containers {
		// A name that does not parse is not this one.
		if used, _ := containerd.StoredName(container.GetImage()); used == name && container.GetState() != "exited" {
			return nil, refusal(fmt.Errorf("pod %s/%s runs %s, and might not start again without it; delete the pod first", container.GetNamespace(), container.GetPod(), name))
		}
	}
	removed, err := containerd.Remove(ctx, c, name)
	return &containersv1.RemoveImageResponse{Name: name, Removed: removed}, refusal(err)
}
