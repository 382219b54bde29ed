package dashboard_test

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
	"github.com/keelson-os/keelson/test/terminal"
)

// withKey gives the tests a key and a home of their own.
type withKey struct{ *testing.M }

func (m withKey) Run() int {
	key, err := identity.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	home, errHome := os.MkdirTemp("", "osctl-home-")
	if err := errors.Join(err, errHome, os.Setenv("OSCTL_IDENTITY", string(key)), os.Setenv("OSCTL_HOME", home)); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(home) }()
	return m.M.Run()
}

func TestMain(m *testing.M) {
	testscript.Main(withKey{m}, map[string]func(){"osctl": func() { os.Exit(command.Main()) }})
}

// lab poses as a local cluster, so that osctl reaches the mocks through a socket in its folder.
type lab struct {
	t     *testing.T
	file  string
	nodes map[string]*mock
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newLab makes ready nodes, all of them voters, led by the first.
func newLab(t *testing.T, names ...string) *lab {
	t.Helper()
	t.Parallel()
	cluster := config.Cluster{Name: "lab", Nodes: map[string]config.Node{}}
	etcd := &statsv1.Etcd{Healthy: true, DatabaseBytes: 3 << 20, QuotaBytes: 2 << 30, Revision: 77}
	for i, name := range names {
		cluster.Nodes[name] = config.Node{Address: fmt.Sprintf("192.0.2.%d", 11+i), Roles: config.Roles{config.RoleEtcd}}
		etcd.Members = append(etcd.Members, &statsv1.EtcdMember{Name: name, Leader: i == 0, Healthy: true})
	}
	p, err := project.Create(t.TempDir(), cluster)
	must(t, err)
	l, at := &lab{t: t, file: p.File, nodes: map[string]*mock{}}, map[string]*mock{}
	for name, node := range cluster.Nodes {
		docs, err := p.Documents(name)
		must(t, err)
		m := newMock(name, node.Address, etcd)
		m.certificate = tls.Certificate{Certificate: [][]byte{docs.Secrets.APICertificate}, PrivateKey: docs.Secrets.APIKey}
		m.start()
		t.Cleanup(m.stop)
		l.nodes[name], at[node.Address] = m, m
	}
	must(t, errors.Join(os.MkdirAll(localnet.StateDir(p.Dir()), 0o755), os.WriteFile(localnet.StateFile(p.Dir()), []byte("{}"), 0o644)))
	listener, err := localnet.Listen(p.Dir())
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go localnet.Answer(t.Context(), conn, func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
				return at[addr.Addr().String()].dial(ctx)
			})
		}
	}()
	return l
}

func (l *lab) command(args ...string) *exec.Cmd {
	cmd := exec.Command("osctl", append([]string{"dashboard", "-f", l.file, "--interval", "100ms"}, args...)...)
	cmd.Env = []string{"OSCTL_IDENTITY=" + os.Getenv("OSCTL_IDENTITY"), "OSCTL_HOME=" + os.Getenv("OSCTL_HOME")}
	return cmd
}

func (l *lab) dashboard(columns, rows int, args ...string) *terminal.Terminal {
	return terminal.Start(l.t, l.command(args...), columns, rows)
}

// mock is a node whose counters rise by the same amounts with every sample, one second apart by its clock.
type mock struct {
	machinev1.UnimplementedMachineServiceServer
	statsv1.UnimplementedStatsServiceServer
	certificate tls.Certificate

	mu       sync.Mutex
	server   *grpc.Server
	listener *bufconn.Listener
	status   *machinev1.StatusResponse
	sample   *statsv1.SampleResponse
	logs     map[string]string
	// changed is closed, and replaced, with every change.
	changed chan struct{}
	// hung has it take calls and connections, and answer none. old has it lack StatsService.
	hung, old bool
}

func newMock(name, address string, etcd *statsv1.Etcd) *mock {
	return &mock{
		changed: make(chan struct{}),
		status: &machinev1.StatusResponse{
			Name: name, Addresses: []string{address}, Roles: []string{"etcd"}, Version: "v1.2.3", Ready: true, Etcd: machinev1.EtcdRole_ETCD_ROLE_VOTER,
		},
		sample: &statsv1.SampleResponse{
			Cpus: 4, MemoryUsedBytes: 1 << 30, MemoryTotalBytes: 2 << 30, Etcd: proto.CloneOf(etcd),
			Volumes:  []*statsv1.Volume{{Name: "DATA", SizeBytes: 10 << 30, AvailableBytes: 4 << 30}},
			Services: []*statsv1.Service{{Name: "machined", Running: true, Healthy: true}, {Name: "etcd", Running: true, Healthy: true, Restarts: 2, MemoryBytes: 30 << 20}},
		},
		logs: map[string]string{"machined": "machined of " + name + "\n", "etcd": "etcd of " + name + "\n", "kernel": "kernel of " + name + "\n"},
	}
}

func (m *mock) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *mock) start() {
	m.change(func() {
		m.listener = bufconn.Listen(1 << 16)
		m.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{ClientAuth: tls.RequireAnyClientCert, Certificates: []tls.Certificate{m.certificate}})))
		machinev1.RegisterMachineServiceServer(m.server, m)
		if !m.old {
			statsv1.RegisterStatsServiceServer(m.server, m)
		}
		go func(server *grpc.Server, listener net.Listener) { _ = server.Serve(listener) }(m.server, m.listener)
	})
}

func (m *mock) stop() {
	var server *grpc.Server
	m.change(func() { server, m.listener = m.server, nil })
	server.Stop()
}

// await returns with the lock held once the condition holds, or without it once ctx ends.
func (m *mock) await(ctx context.Context, holds func() bool) error {
	for m.mu.Lock(); m.hung || !holds(); m.mu.Lock() {
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-changed:
		}
	}
	return nil
}

func always() bool { return true }

func (m *mock) dial(ctx context.Context) (net.Conn, error) {
	if err := m.await(ctx, always); err != nil {
		return nil, err
	}
	listener := m.listener
	m.mu.Unlock()
	if listener == nil {
		return nil, syscall.ECONNREFUSED
	}
	return listener.DialContext(ctx)
}

func (m *mock) Status(ctx context.Context, _ *machinev1.StatusRequest) (*machinev1.StatusResponse, error) {
	if err := m.await(ctx, always); err != nil {
		return nil, err
	}
	defer m.mu.Unlock()
	return proto.CloneOf(m.status), nil
}

func (m *mock) Sample(context.Context, *statsv1.SampleRequest) (*statsv1.SampleResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sample
	if s == nil {
		return nil, status.Error(codes.PermissionDenied, m.status.GetVersion())
	}
	s.UptimeNanoseconds += 1e9
	s.CpuNanoseconds += 1e9
	s.DiskReadBytes += 1 << 20
	s.DiskWrittenBytes += 2 << 20
	s.NetworkReceivedBytes += 100 << 10
	s.NetworkSentBytes += 20 << 10
	s.Services[1].CpuNanoseconds += 7e7
	return proto.CloneOf(s), nil
}

func (m *mock) Logs(request *machinev1.LogsRequest, stream machinev1.MachineService_LogsServer) error {
	for sent := 0; ; {
		var text string
		var known bool
		err := m.await(stream.Context(), func() bool {
			text, known = m.logs[request.GetService()]
			return !known || len(text) > sent
		})
		if err != nil {
			return err
		}
		m.mu.Unlock()
		if !known {
			return status.Error(codes.NotFound, "no such log: "+request.GetService())
		}
		// Small pieces split lines, characters and escape sequences.
		piece := text[sent:min(sent+61, len(text))]
		if err := stream.Send(&machinev1.LogsResponse{Data: []byte(piece)}); err != nil {
			return err
		}
		sent += len(piece)
	}
}
