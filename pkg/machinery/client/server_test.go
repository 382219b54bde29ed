package client_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

var (
	person, machineCA = newKey(1), newKey(2)
	machineCAs        = []string{identity.FormatPublicKey(ed25519.PublicKey(machineCA[ed25519.SeedSize:]))}
)

func asPerson(node string) client.Credentials {
	return client.AsPerson(person, "id1", machineCAs, node)
}

func asWorker(node string) client.Credentials {
	key, der, err := identity.IssueNode(machineCA, "id1", "w9", config.Roles{config.RoleWorker})
	return client.AsNode(&document.Config{
		Trust:   document.Trust{Header: document.Header{TrustID: "id1"}, MachineCAs: machineCAs},
		Secrets: document.Secrets{APIKey: key, APICertificate: must(der, err)},
	}, node)
}

func nodeCertificate(ca ed25519.PrivateKey, trustID, name string, role config.Role) tls.Certificate {
	key, der, err := identity.IssueNode(ca, trustID, name, config.Roles{role})
	return tls.Certificate{Certificate: [][]byte{must(der, err)}, PrivateKey: key}
}

// server is a machine API on loopback that tells a caller what kind of certificate it showed.
type server struct {
	machinev1.UnimplementedMachineServiceServer
	tunnelv1.UnimplementedTunnelServiceServer
	addr string
	stop func()
	// handshakes counts the clients that went as far as to show a certificate.
	handshakes atomic.Int32
	// behind maps the nodes that Relay reaches to their addresses.
	behind map[string]string
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func serve(t *testing.T, cert tls.Certificate, behind map[string]string) *server {
	t.Helper()
	listener := listen()
	s := &server{addr: listener.Addr().String(), behind: behind}
	api := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(tls.ConnectionState) error { s.handshakes.Add(1); return nil },
	})))
	machinev1.RegisterMachineServiceServer(api, s)
	tunnelv1.RegisterTunnelServiceServer(api, s)
	go func() { _ = api.Serve(listener) }()
	s.stop = api.Stop
	t.Cleanup(api.Stop)
	return s
}

func (*server) Status(ctx context.Context, _ *machinev1.StatusRequest) (*machinev1.StatusResponse, error) {
	caller, _ := peer.FromContext(ctx)
	info, _ := caller.AuthInfo.(credentials.TLSInfo)
	return &machinev1.StatusResponse{Name: string(identity.Describe(info.State.PeerCertificates[0]).Kind)}, nil
}

func (s *server) Relay(stream tunnelv1.TunnelService_RelayServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	addr, ok := s.behind[first.GetNode()]
	if !ok {
		return status.Error(codes.Unavailable, "that node has no tunnel")
	}
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	go func() {
		for msg, err := stream.Recv(); err == nil; msg, err = stream.Recv() {
			_, _ = conn.Write(msg.GetData())
		}
		_ = conn.Close()
	}()
	// The first, empty message says that the node answered.
	for buf, n := make([]byte, 4096), 0; err == nil; n, err = conn.Read(buf) {
		if err := stream.Send(&tunnelv1.RelayResponse{Data: bytes.Clone(buf[:n])}); err != nil {
			return err
		}
	}
	return nil
}
