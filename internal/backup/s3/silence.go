package s3

import (
	"context"
	"net"
	"time"
)

// dialer makes connections that fail after a silence. A deadline for a whole
// transfer would be too short for a large backup, or too long for a stalled store.
func dialer(silence time.Duration) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: silence}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return impatient{conn, silence}, nil
	}
}

type impatient struct {
	net.Conn
	silence time.Duration
}

// extend moves both deadlines, since the read of an answer waits throughout an upload.
func (c impatient) extend() error { return c.SetDeadline(time.Now().Add(c.silence)) }

func (c impatient) Read(p []byte) (int, error) {
	if err := c.extend(); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	if err := c.extend(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
