package tunnel

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/resources"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Etcd implements tunnelv1.TunnelServiceServer.
func (t *Tunnel) Etcd(stream tunnelv1.TunnelService_EtcdServer) error {
	if !peer.From(stream.Context()).Roles.Server() {
		return status.Error(codes.PermissionDenied, "only etcd and control-plane nodes may reach etcd")
	}
	if err := t.needRole(config.RoleEtcd); err != nil {
		return err
	}
	return t.join(stream.Context(), direct(loopback), target{loopback, resources.EtcdClientPort}, wire{
		send:    func(data []byte) error { return stream.Send(&tunnelv1.EtcdResponse{Data: data}) },
		receive: receiver(stream.Recv),
	})
}

// DialEtcd connects to the etcd of the node at the other end of conn, usually a
// *peer.Conn. ctx bounds only the dialling; the result lasts until it or conn is closed.
func DialEtcd(ctx context.Context, conn grpc.ClientConnInterface) (net.Conn, error) {
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	inTime := context.AfterFunc(ctx, cancel)
	stream, err := tunnelv1.NewTunnelServiceClient(conn).Etcd(streamCtx)
	if err == nil {
		_, err = stream.Recv()
	}
	if !inTime() {
		return nil, ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, errors.New(status.Convert(err).Message())
	}
	// A pipe supplies the deadlines that TLS needs and a gRPC stream lacks.
	near, far := net.Pipe()
	go func() {
		defer cancel()
		// The user of the connection sees its end, whatever the cause.
		_ = wire{
			send:    func(data []byte) error { return stream.Send(&tunnelv1.EtcdRequest{Data: data}) },
			receive: receiver(stream.Recv),
		}.carry(streamCtx, far)
	}()
	return near, nil
}
