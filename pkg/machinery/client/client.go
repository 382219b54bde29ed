package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

// Port is the machine API's TCP port.
const Port = 9345

// KeepaliveInterval is how often a client pings a silent node. Servers must allow it.
const KeepaliveInterval = 10 * time.Second

const (
	keepaliveTimeout = 10 * time.Second
	connectTimeout   = 15 * time.Second
	maxMessageSize   = 32 << 20
)

// The longest wait, with jitter, is just under two seconds.
var reconnect = backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 1600 * time.Millisecond}

// Client is a connection to one node. It reconnects by itself, and checks the node again each time.
type Client struct {
	machinev1.MachineServiceClient
	conn *grpc.ClientConn
}

// Conn returns the connection, for the node's other services.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Close ends the connection and all calls on it.
func (c *Client) Close() error { return c.conn.Close() }

// Option adjusts Dial.
type Option func(*connector)

// WithDialer replaces TCP. The address always has a port. The context covers
// only the attempt: the connection must outlive it.
func WithDialer(dial func(ctx context.Context, addr string) (net.Conn, error)) Option {
	return func(c *connector) { c.dial = dial }
}

// Dial connects to addr, a host with an optional port, and returns once the
// node has proved to be the one that creds expect. It makes one attempt, and
// reports its failure as an *Error. The client outlives ctx.
func Dial(ctx context.Context, addr string, creds Credentials, opts ...Option) (*Client, error) {
	if creds.err != nil {
		return nil, creds.err
	}
	c := &connector{TransportCredentials: credentials.NewTLS(creds.TLS()), addr: withPort(addr), dial: dialTCP}
	for _, opt := range opts {
		opt(c)
	}
	// The address stays out of the target, which gRPC would parse as a URL.
	conn, err := grpc.NewClient("passthrough:///keelson",
		grpc.WithNoProxy(),
		grpc.WithContextDialer(c.connect),
		grpc.WithTransportCredentials(c),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: KeepaliveInterval, Timeout: keepaliveTimeout, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
	)
	if err != nil {
		return nil, fmt.Errorf("prepare a connection to %s: %w", c.addr, err)
	}
	if err := c.await(ctx, conn); err != nil {
		_ = conn.Close() // Closing fails only the second time.
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, ctx.Err()
		}
		return nil, dialError(c.addr, err)
	}
	return &Client{MachineServiceClient: machinev1.NewMachineServiceClient(conn), conn: conn}, nil
}

func withPort(addr string) string {
	if _, _, err := net.SplitHostPort(addr); err == nil {
		return addr
	}
	return net.JoinHostPort(strings.Trim(addr, "[]"), strconv.Itoa(Port))
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// connector keeps why an attempt failed, which gRPC would flatten into text.
type connector struct {
	credentials.TransportCredentials
	addr    string
	dial    func(context.Context, string) (net.Conn, error)
	failure atomic.Pointer[error]
}

// refusedPeer marks our own words inside the text of gRPC's errors.
const refusedPeer = "refused peer: "

func (c *connector) connect(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := c.dial(ctx, c.addr)
	if err != nil {
		c.failure.Store(&err)
	}
	return conn, err
}

// ClientHandshake implements credentials.TransportCredentials.
func (c *connector) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		c.failure.Store(&err)
	}
	if _, ours := errors.AsType[*Error](err); ours {
		return nil, nil, fmt.Errorf("%s%w", refusedPeer, err)
	}
	return conn, info, err
}

func (c *connector) await(ctx context.Context, conn *grpc.ClientConn) error {
	for {
		state := conn.GetState()
		switch state {
		case connectivity.Ready:
			return nil
		case connectivity.TransientFailure, connectivity.Shutdown:
			if failure := c.failure.Load(); failure != nil {
				return *failure
			}
			return io.EOF
		case connectivity.Idle:
			conn.Connect()
		case connectivity.Connecting:
		}
		if !conn.WaitForStateChange(ctx, state) {
			return ctx.Err()
		}
	}
}
