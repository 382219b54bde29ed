package harness

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// Fault is what a server does with the connections that it gets from now on.
type Fault int32

// The faults.
const (
	NoFault Fault = iota
	// Down closes them at once.
	Down
	// Slow takes at most 512 bytes from each, ten times a second.
	Slow
	// Stalled never answers them, not even when the fault is over.
	Stalled
)

// relay puts TLS and faults before a server.
type relay struct {
	tls   *tls.Config
	dial  func(context.Context) (net.Conn, error)
	fault atomic.Int32
}

// serve takes connections until ctx ends.
func (r *relay) serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.pass(ctx, client)
		}
	}()
}

// pass reports nothing, since the client sees whatever goes wrong.
func (r *relay) pass(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	secured := tls.Server(client, r.tls)
	switch Fault(r.fault.Load()) {
	case Down:
		return
	case Stalled:
		_, _ = io.Copy(io.Discard, secured)
		return
	case Slow:
		secured = tls.Server(slowConn{client}, r.tls)
	}
	if server, err := r.dial(ctx); err == nil {
		localnet.Splice(secured, server)
	}
}

type slowConn struct{ net.Conn }

func (c slowConn) Read(p []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return c.Conn.Read(p[:min(len(p), 512)])
}
