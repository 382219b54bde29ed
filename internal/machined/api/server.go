// Package api serves the machine API: who may call what, and the calls by which
// people manage the node. The calls between nodes live with their subjects.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/keelson-os/keelson/internal/cluster/rollout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	// maxRequest holds three documents from the largest cluster file.
	maxRequest = 16 << 20
	// window bounds what a sender can put in memory ahead of a slow disk. gRPC would let it grow to 16 MiB.
	window = 4 << 20
	// farewell is how long the last answers get to leave. Streams never end by themselves.
	farewell = 200 * time.Millisecond
)

// Serve answers on the machine API's port until ctx ends.
func Serve(ctx context.Context, machine *Machine, tunnel tunnelv1.TunnelServiceServer) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", client.Port))
	if err != nil {
		return err
	}
	server := newServer(machine, tunnel)
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(farewell, server.Stop)
		server.GracefulStop()
	})()
	return server.Serve(listener)
}

func newServer(machine *Machine, tunnel tunnelv1.TunnelServiceServer) *grpc.Server {
	g := guard{graph: machine.Graph, registry: machine.Cluster.Registry, log: machine.Others.Audit}
	server := guardedServer(g)
	machinev1.RegisterMachineServiceServer(server, machine)
	clusterv1.RegisterClusterServiceServer(server, machine.Cluster)
	tunnelv1.RegisterTunnelServiceServer(server, tunnel)
	upgradev1.RegisterUpgradeServiceServer(server, machine.Upgrade)
	rolloutv1.RegisterRolloutServiceServer(server, &rollout.Server{Graph: machine.Graph, Etcd: machine.Cluster.Etcd, Disruptions: machine.Cluster.Disruptions})
	recoveryv1.RegisterRecoveryServiceServer(server, machine.Recovery)
	accessv1.RegisterAccessServiceServer(server, accessServer{graph: g.graph, log: g.log})
	machine.Others.register(server)
	healthv1.RegisterHealthServer(server, healthServer{machine: machine, server: server})
	reflection.Register(server)
	return server
}

// guardedServer has no services yet.
func guardedServer(g guard) *grpc.Server {
	return grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{
			MinVersion: tls.VersionTLS13,
			// The guard checks the client on every call, so that a key that is
			// dropped loses its open connections too, and hears why.
			ClientAuth:             tls.RequireAnyClientCert,
			SessionTicketsDisabled: true,
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				return certificate(g.graph, hello.ServerName)
			},
		})),
		grpc.UnaryInterceptor(g.unary),
		grpc.StreamInterceptor(g.stream),
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(4*window),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 3 * client.KeepaliveInterval, Timeout: 2 * client.KeepaliveInterval}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: client.KeepaliveInterval / 2, PermitWithoutStream: true}),
	)
}

func certificate(g *graph.Graph, serverName string) (*tls.Certificate, error) {
	// The code is read first: it goes only after the config has come.
	code, blank := resources.ClaimCode.Get(g)
	if cfg, ok := resources.Config.Get(g); ok {
		if serverName == identity.ServerName(cfg.Settings.Node) {
			cert, err := identity.NamedCertificate(cfg.Secrets.APIKey, cfg.Settings.Node)
			return &cert, err
		}
		return &tls.Certificate{Certificate: [][]byte{cfg.Secrets.APICertificate}, PrivateKey: cfg.Secrets.APIKey}, nil
	}
	if lock, locked := resources.Locked.Get(g); locked {
		cert, err := identity.LockedCertificate(lock.Code)
		return &cert, err
	}
	if !blank {
		return nil, errors.New("the node has not read its disk yet")
	}
	cert, err := identity.BlankCertificate(code)
	return &cert, err
}
