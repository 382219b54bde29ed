package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// chunkSize is the most that one message carries.
const chunkSize = 32 << 10

// wire is a gRPC stream whose messages are bytes.
type wire struct {
	send    func([]byte) error
	receive func() ([]byte, error)
}

func receiver[M interface{ GetData() []byte }](receive func() (M, error)) func() ([]byte, error) {
	return func() ([]byte, error) {
		message, err := receive()
		return message.GetData(), err
	}
}

// carry joins conn to the wire until either ends, or ctx does, and closes conn.
// The caller must then end the stream, which is all that frees a blocked call on it.
func (w wire) carry(ctx context.Context, conn net.Conn) error {
	defer func() { _ = conn.Close() }()
	ended := make(chan error, 2)
	go func() { ended <- w.sendFrom(conn) }()
	go func() { ended <- w.receiveInto(conn) }()
	select {
	case err := <-ended:
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// sendFrom ends only with conn. When the stream fails, receiveInto has the last
// of the data, and the reason, still to collect.
func (w wire) sendFrom(conn net.Conn) error {
	for buf := make([]byte, chunkSize); ; {
		n, err := conn.Read(buf)
		if n > 0 {
			// gRPC may still hold a message after it is sent.
			_ = w.send(bytes.Clone(buf[:n]))
		}
		if err != nil {
			return err
		}
	}
}

// receiveInto ends only with the stream, for the same reason.
func (w wire) receiveInto(conn net.Conn) error {
	for {
		data, err := w.receive()
		if err != nil {
			return err
		}
		if len(data) > 0 {
			_, _ = conn.Write(data)
		}
	}
}

// carryAlive is carry with heartbeats, which also hold a NAT's mapping open.
func (w wire) carryAlive(ctx context.Context, conn net.Conn, times timing) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := time.AfterFunc(times.silence, func() { cancel(fmt.Errorf("nothing heard for %s", times.silence)) })
	defer silent.Stop()

	var sending sync.Mutex
	alive := wire{
		send: func(data []byte) error {
			sending.Lock()
			defer sending.Unlock()
			return w.send(data)
		},
		receive: func() ([]byte, error) {
			defer silent.Reset(times.silence)
			return w.receive()
		},
	}
	go func() {
		for alive.send(nil) == nil {
			select {
			case <-ctx.Done():
				return
			case <-time.After(times.heartbeat):
			}
		}
	}()
	return alive.carry(ctx, conn)
}

func sessionConfig() *yamux.Config {
	cfg := yamux.DefaultConfig()
	// Its pings would queue behind data, and so fail on a slow, busy link.
	cfg.EnableKeepAlive = false
	cfg.ConnectionWriteTimeout = time.Minute
	cfg.LogOutput = io.Discard
	return cfg
}
