package containerd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// fakeRuntime has one container in each pod. A pod's name says how it behaves.
type fakeRuntime struct {
	cri.UnimplementedRuntimeServiceServer
	grace map[string]string

	mu    sync.Mutex
	calls []string
}

func serveRuntime(t *testing.T, grace map[string]string) (*fakeRuntime, string) {
	// A test's own folder can be too long for a socket.
	dir := must(os.MkdirTemp("", "cri"))
	socket, f, server := filepath.Join(dir, "sock"), &fakeRuntime{grace: grace}, grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, f)
	listener := must(net.Listen("unix", socket))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); must(0, os.RemoveAll(dir)) })
	return f, socket
}

func (f *fakeRuntime) called(more ...string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, more...)
	return slices.Clone(f.calls)
}

func (f *fakeRuntime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{}, nil
}

func (f *fakeRuntime) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	list := &cri.ListPodSandboxResponse{}
	for id := range f.grace {
		list.Items = append(list.Items, &cri.PodSandbox{Id: id})
	}
	return list, nil
}

func (f *fakeRuntime) PodSandboxStatus(_ context.Context, r *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	options := &cri.NamespaceOption{}
	if r.GetPodSandboxId() == "host" {
		options.Network = cri.NamespaceMode_NODE
	}
	return &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Linux: &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: options}}}}, nil
}

func (f *fakeRuntime) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	id := r.GetFilter().GetPodSandboxId()
	return &cri.ListContainersResponse{Containers: []*cri.Container{{Id: id, Annotations: map[string]string{graceAnnotation: f.grace[id]}}}}, nil
}

func (f *fakeRuntime) StopContainer(_ context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	f.called(fmt.Sprintf("%s gets %d", r.GetContainerId(), r.GetTimeout()))
	if r.GetContainerId() == "broken" {
		return nil, errors.New("no shim")
	}
	return &cri.StopContainerResponse{}, nil
}

func (f *fakeRuntime) StopPodSandbox(_ context.Context, r *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	f.called(r.GetPodSandboxId() + " stops")
	return &cri.StopPodSandboxResponse{}, nil
}

func TestPodsEndInOrderWithBoundedGrace(t *testing.T) {
	f, socket := serveRuntime(t, map[string]string{"quick": "5", "slow": "3600", "broken": "", "host": "3600"})
	if err := endPodsAt(t.Context(), socket, true); err == nil || !strings.Contains(err.Error(), "no shim") {
		t.Errorf("got %v, want the broken pod's error", err)
	}
	calls := f.called()
	if len(calls) == 8 {
		slices.Sort(calls[:6])
	}
	want := []string{"broken gets 60", "broken stops", "quick gets 5", "quick stops", "slow gets 60", "slow stops", "host gets 30", "host stops"}
	if !slices.Equal(calls, want) {
		t.Errorf("got %q, want %q", calls, want)
	}
}

func TestWithoutContainerdThereAreNoPods(t *testing.T) {
	if err := endPodsAt(t.Context(), filepath.Join(t.TempDir(), "none"), false); err != nil {
		t.Error(err)
	}
}

func TestLosingTheRoleEndsPodsAfterTheKubeletAndBeforeContainerd(t *testing.T) {
	f, socket := serveRuntime(t, map[string]string{"web": "5"})
	settings, setSettings := graphtest.Source(resources.Settings)
	volumes, setVolumes := graphtest.Source(resources.Volume)
	services, setServices := graphtest.Source(resources.Service)
	g, _ := graphtest.Run(t, settings, volumes, services, daemon(platform.Platform{}, t.TempDir()), pods(socket))
	setRole := func(role config.Role) {
		setSettings(func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{Spec: config.Node{Roles: config.Roles{role}}})
		})
	}
	runs := func() bool {
		s, ok := resources.ServiceSpec.GetID(g, resources.Containerd)
		return ok && !s.Off
	}

	setRole(config.RoleWorker)
	graphtest.Await(t, g, "a pass", g.Settled)
	if runs() {
		t.Fatal("containerd runs without DATA")
	}
	setVolumes(func(tx *graph.Tx) { resources.Volume.SetID(tx, layout.PartitionData, resources.VolumeStatus{}) })
	setServices(func(tx *graph.Tx) { resources.Service.SetID(tx, resources.Kubelet, resources.Status{PID: 1}) })
	graphtest.Await(t, g, "containerd's spec", runs)

	setRole(config.RoleEtcd)
	graphtest.Await(t, g, "a pass", g.Settled)
	if !runs() || len(f.called()) > 0 {
		t.Fatalf("under a running kubelet, containerd runs: %t, with calls %q", runs(), f.called())
	}
	setServices(func(tx *graph.Tx) { resources.Service.DeleteID(tx, resources.Kubelet) })
	graphtest.Await(t, g, "containerd to be off", func() bool { return !runs() && len(g.Waiting()) == 0 })
	if calls := f.called(); !slices.Contains(calls, "web stops") {
		t.Errorf("the calls were %q", calls)
	}
}

func TestTeardownEndsPods(t *testing.T) {
	f, socket := serveRuntime(t, map[string]string{"web": "5"})
	g, _ := graphtest.Run(t, pods(socket))
	must(0, g.Teardown(t.Context()))
	if calls := f.called(); !slices.Equal(calls, []string{"web gets 5", "web stops"}) {
		t.Errorf("the calls were %q", calls)
	}
}
