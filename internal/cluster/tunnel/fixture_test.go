package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var workerRoles = config.Roles{config.RoleWorker}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// machine is a node whose every dial ends at an echo server on loopback. Asked
// "who", that says which machine dialled which address.
type machine struct {
	*Tunnel
	t     *testing.T
	name  string
	write func(func(*graph.Tx))
	stop  func()
	// cut silences the connections to control planes that are open at the time.
	cut atomic.Int32
}

func newMachine(t *testing.T, name string) *machine {
	m := &machine{Tunnel: New(nil), t: t, name: name}
	m.socket, m.user = filepath.Join(t.TempDir(), "e", "s"), -1
	if os.Getuid() == 0 {
		m.user = resources.UserKube
	}
	m.dialTCP = func(_ context.Context, addr string) (net.Conn, error) { return echo(name + " dialled " + addr) }
	return m
}

func echo(who string) (net.Conn, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		conn := must(listener.Accept())
		defer func() { _, _ = conn.Close(), listener.Close() }()
		first := make([]byte, 3)
		if _, err := io.ReadFull(conn, first); err == nil && string(first) == "who" {
			_, _ = io.WriteString(conn, who)
			return
		}
		_, _ = conn.Write(first)
		_, _ = io.Copy(conn, conn)
	}()
	return net.Dial("tcp", listener.Addr().String())
}

func (m *machine) start(roles config.Roles, mode config.TunnelMode, kubeconfig string, servers ...*machine) *machine {
	var source graph.Controller
	source, m.write = graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Cluster, resources.Servers, resources.Records, resources.Credentials, resources.Refused, node.Registered)
	var list []resources.Server
	apis := map[string]string{}
	for _, server := range servers {
		list = append(list, resources.Server{Name: server.name, Address: netip.MustParseAddr("192.0.2.1"), Roles: config.AllRoles()})
		apis[server.name] = server.serveAPI(peer.Caller{Name: m.name, Roles: roles})
	}
	m.dialPeer = func(_ context.Context, _, name string) (peerConn, error) { return m.dialAPI(apis[name]), nil }

	// The controllers leave the graph alone until there are settings.
	m.graph, m.stop = graphtest.Run(m.t, append(m.Controllers(), source)...)
	network := config.DefaultNetwork()
	network.Tunnel = mode
	m.write(func(tx *graph.Tx) {
		resources.Cluster.Set(tx, resources.ClusterIdentity{ID: "test"})
		resources.Servers.Set(tx, list)
		resources.Records.Set(tx, map[string]resources.Record{"w1": {Roles: workerRoles}})
		resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: kubeconfig})
		resources.Credentials.SetID(tx, resources.KubeletClient, resources.CredentialFiles{Kubeconfig: kubeconfig})
		node.Registered.Set(tx, node.Status{KubeletPort: 10250})
		resources.Settings.Set(tx, document.Settings{Header: document.Header{Node: m.name}, Network: network, Spec: config.Node{Roles: roles}})
	})
	m.await(m.name+" to be ready", func() bool { return m.graph.Settled() && len(m.graph.Waiting()) == 0 })
	return m
}

func (m *machine) await(what string, holds func() bool) {
	m.t.Helper()
	graphtest.Await(m.t, m.graph, what, holds)
}

func (m *machine) hasTunnel(from string) bool {
	v, _ := m.view()
	return v.tunnels[from]
}

type guardedStream struct {
	grpc.ServerStream
	caller peer.Caller
}

func (s guardedStream) Context() context.Context {
	return peer.WithCaller(s.ServerStream.Context(), s.caller)
}

// serveAPI returns an address at which the guard takes everyone for caller.
func (m *machine) serveAPI(caller peer.Caller) string {
	server := grpc.NewServer(grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return handler(srv, guardedStream{stream, caller})
	}))
	tunnelv1.RegisterTunnelServiceServer(server, m.Tunnel)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	m.t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func (m *machine) dialAPI(addr string) *grpc.ClientConn {
	conn := must(grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			return cuttable{conn, &m.cut, m.cut.Load()}, err
		})))
	m.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// cuttable loses all that passes once cut has moved on.
type cuttable struct {
	net.Conn
	cut  *atomic.Int32
	born int32
}

func (c cuttable) Write(p []byte) (int, error) {
	if c.cut.Load() != c.born {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c cuttable) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || c.cut.Load() == c.born {
			return n, err
		}
	}
}

// egress connects as the apiserver does.
func (m *machine) egress(host string, port uint16) (*net.UnixConn, error) {
	conn := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: m.socket}))
	m.t.Cleanup(func() { _ = conn.Close() })
	return conn, errors.Join(conn.SetDeadline(time.Now().Add(time.Minute)), request(conn, target{host, port}))
}

// who returns the echo server's answer, or the error.
func who[C io.ReadWriter](conn C, err error) string {
	if err == nil {
		_, err = io.WriteString(conn, "who")
	}
	if err != nil {
		return err.Error()
	}
	answer, err := io.ReadAll(conn)
	if err != nil {
		return fmt.Sprintf("%s, then %v", answer, err)
	}
	return string(answer)
}
