package client

import (
	"bytes"
	"context"
	"io"
	"net"

	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
)

// relayChunk is the most that one message of a relayed connection carries.
const relayChunk = 32 << 10

// DialNode connects to the machine API of the named node, through the tunnel
// that it keeps to c's node, which must be a control plane. The caller runs TLS
// over the result. As with net.Dialer, ctx bounds only the dialling; the
// connection lasts until it or c is closed.
func (c *Client) DialNode(ctx context.Context, node string) (net.Conn, error) {
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	stream, err := openRelay(streamCtx, tunnelv1.NewTunnelServiceClient(c.Conn()), node)
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		cancel()
		return nil, err
	}

	// A pipe supplies the deadlines that TLS needs and a gRPC stream lacks.
	near, far := net.Pipe()
	go sendRelayed(stream, far)
	go func() {
		defer cancel()
		receiveRelayed(stream, far)
		_ = far.Close()
	}()
	return &relayedConn{Conn: near, node: relayedAddr(node), cancel: cancel}, nil
}

func openRelay(ctx context.Context, tunnel tunnelv1.TunnelServiceClient, node string) (tunnelv1.TunnelService_RelayClient, error) {
	stream, err := tunnel.Relay(ctx)
	if err != nil {
		return nil, err
	}
	// When the server refuses, Send reports a bare EOF and Recv the reason.
	sendErr := stream.Send(&tunnelv1.RelayRequest{Node: node})
	if _, err := stream.Recv(); err != nil {
		return nil, err
	}
	return stream, sendErr
}

func sendRelayed(stream tunnelv1.TunnelService_RelayClient, from net.Conn) {
	buf := make([]byte, relayChunk)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		// gRPC may still hold a message after Send returns.
		if stream.Send(&tunnelv1.RelayRequest{Data: bytes.Clone(buf[:n])}) != nil {
			// The stream is over, but the reader may have data left to collect.
			// As with TCP, writes go nowhere until it has seen the end.
			_, _ = io.Copy(io.Discard, from)
			return
		}
	}
}

func receiveRelayed(stream tunnelv1.TunnelService_RelayClient, to net.Conn) {
	for {
		msg, err := stream.Recv()
		if err != nil {
			return
		}
		if _, err := to.Write(msg.GetData()); err != nil {
			return
		}
	}
}

type relayedConn struct {
	net.Conn
	node   relayedAddr
	cancel context.CancelFunc
}

func (c *relayedConn) RemoteAddr() net.Addr { return c.node }

func (c *relayedConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}

type relayedAddr string

func (relayedAddr) Network() string  { return "relay" }
func (a relayedAddr) String() string { return string(a) }
