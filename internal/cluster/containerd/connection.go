package containerd

import (
	"context"
	"errors"
	"net"

	"github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// kubernetesNamespace is the part of containerd that the CRI sees.
const kubernetesNamespace = "k8s.io"

// ErrNotRunning says that containerd cannot be asked.
var ErrNotRunning = errors.New("containerd is not running. It runs on nodes with the worker or control-plane role; `osctl status` says what such a node waits for")

// connection lasts for one job, so that an idle machined holds none.
type connection struct {
	*client.Client
	runtime cri.RuntimeServiceClient
}

func connect(socket string) (connection, error) {
	// containerd's own dialer would wait for the socket to appear.
	probe, err := net.Dial("unix", socket)
	if err != nil {
		return connection{}, ErrNotRunning
	}
	_ = probe.Close()
	c, err := client.New(socket, client.WithDefaultNamespace(kubernetesNamespace))
	if err != nil {
		return connection{}, err
	}
	return connection{Client: c, runtime: cri.NewRuntimeServiceClient(c.Conn().(grpc.ClientConnInterface))}, nil
}

func (c connection) close() { _ = c.Close() }

func (c connection) criReady(ctx context.Context) bool {
	_, err := c.runtime.Version(ctx, &cri.VersionRequest{})
	return err == nil
}
