package tunnel

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/yamux"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/resources"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func (t *Tunnel) needRole(role config.Role) error {
	if settings, _ := resources.Settings.Get(t.graph); !settings.Spec.Roles.Has(role) {
		return status.Errorf(codes.FailedPrecondition, "this node does not have the %s role; use one that does", role)
	}
	return nil
}

// Connect implements tunnelv1.TunnelServiceServer.
func (t *Tunnel) Connect(stream tunnelv1.TunnelService_ConnectServer) error {
	name := peer.From(stream.Context()).Name
	if name == "" {
		return status.Error(codes.PermissionDenied, "only a node may open a tunnel")
	}
	if err := t.needRole(config.RoleControlPlane); err != nil {
		return err
	}
	near, far := net.Pipe()
	session, err := yamux.Client(near, sessionConfig())
	if err != nil {
		return err
	}
	// This refuses any stream that the node opens. It fails only with the session.
	go func() { _ = session.GoAway() }()
	t.attach(name, session)
	defer t.detach(name, session)

	slog.Info("tunnel opened", "node", name)
	err = wire{
		send:    func(data []byte) error { return stream.Send(&tunnelv1.ConnectResponse{Data: data}) },
		receive: receiver(stream.Recv),
	}.carryAlive(stream.Context(), far, t.timing)
	slog.Info("tunnel closed", "node", name, "error", err)
	return ended(err)
}

func ended(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Error(codes.Unavailable, err.Error())
}

// attach closes the node's old tunnel, which a reboot leaves open but dead.
func (t *Tunnel) attach(name string, session *yamux.Session) {
	t.mu.Lock()
	old := t.sessions[name]
	t.sessions[name] = session
	t.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
	t.notify()
}

func (t *Tunnel) detach(name string, session *yamux.Session) {
	t.mu.Lock()
	if t.sessions[name] == session {
		delete(t.sessions, name)
	}
	t.mu.Unlock()
	_ = session.Close()
}

// Accepted lists the nodes whose tunnels end here.
func (t *Tunnel) Accepted() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.sessions))
}

func (t *Tunnel) dialThrough(ctx context.Context, name string, to target) (net.Conn, error) {
	t.mu.Lock()
	session := t.sessions[name]
	t.mu.Unlock()
	broken := fmt.Errorf("the tunnel from %s broke; try again", name)
	if session == nil {
		return nil, broken
	}
	stream, err := session.OpenStream()
	if err != nil {
		return nil, broken
	}
	// The node has time to wait and to dial, so that its own words come back.
	ctx, cancel := context.WithTimeout(ctx, t.timing.patience+t.timing.dial+t.timing.heartbeat)
	defer cancel()
	inTime := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })
	err = request(stream, to)
	switch {
	case !inTime():
		err = fmt.Errorf("%s does not answer through its tunnel; see osctl status", name)
	case session.IsClosed():
		err = broken
	case err == nil:
		return stream, nil
	}
	_ = stream.Close()
	return nil, err
}

// Relay implements tunnelv1.TunnelServiceServer.
func (t *Tunnel) Relay(stream tunnelv1.TunnelService_RelayServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.GetNode() == "" {
		return status.Error(codes.InvalidArgument, "the first message must name a node")
	}
	if err := t.needRole(config.RoleControlPlane); err != nil {
		return err
	}
	v, _ := t.view()
	return t.join(stream.Context(), v.relay(first.GetNode()), target{first.GetNode(), client.Port}, wire{
		send:    func(data []byte) error { return stream.Send(&tunnelv1.RelayResponse{Data: data}) },
		receive: receiver(stream.Recv),
	})
}

// join connects, says so with an empty message, and carries the connection.
func (t *Tunnel) join(ctx context.Context, w way, to target, caller wire) error {
	conn, err := t.follow(ctx, w, to)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	// Closing a yamux stream does not free a reader.
	defer func() { _ = conn.SetDeadline(time.Now()) }()
	if err := caller.send(nil); err != nil {
		_ = conn.Close()
		return err
	}
	return ended(caller.carry(ctx, conn))
}
