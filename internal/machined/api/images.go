package api

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/machined/resources"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

func (m *Machine) needContainerd() error {
	if cfg, _ := resources.Config.Get(m.Graph); !cfg.Settings.Spec.Roles.Kubelet() {
		return failure(errors.New("a node with only the etcd role runs no containers, and keeps no images"))
	}
	if process, _ := resources.Service.GetID(m.Graph, resources.Containerd); !process.Healthy {
		return failure(errors.New("containerd is not running; see osctl status, and try again once it is"))
	}
	return nil
}

// LoadImages implements machinev1.MachineServiceServer.
func (m *Machine) LoadImages(stream machinev1.MachineService_LoadImagesServer) error {
	if err := m.needContainerd(); err != nil {
		return err
	}
	images, err := containerd.Load(stream.Context(), &imageReader{stream: stream})
	if err != nil {
		return failure(err)
	}
	return stream.SendAndClose(&machinev1.LoadImagesResponse{Images: images})
}

type imageReader struct {
	stream machinev1.MachineService_LoadImagesServer
	rest   []byte
}

func (r *imageReader) Read(into []byte) (int, error) {
	for len(r.rest) == 0 {
		request, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.rest = request.GetData()
	}
	n := copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// ListImages implements machinev1.MachineServiceServer.
func (m *Machine) ListImages(ctx context.Context, _ *machinev1.ListImagesRequest) (*machinev1.ListImagesResponse, error) {
	if err := m.needContainerd(); err != nil {
		return nil, err
	}
	images, err := containerd.List(ctx)
	return &machinev1.ListImagesResponse{Images: images}, failure(err)
}
