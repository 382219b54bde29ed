package forward

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	ioTimeout  = 10 * time.Second
	firstRetry = 250 * time.Millisecond
	lastRetry  = 10 * time.Second
	// provingTime is how long a connection must last to count as working. A
	// closed UDP port, or a TLS server that wants a certificate, objects only afterwards.
	provingTime = time.Second
)

// sender serves one receiver.
type sender struct {
	config.LogReceiver
	node string
	cas  atomic.Pointer[[]string]
	// changed is called when trouble has.
	changed func()

	queue *queue
	// unsent is what has left the queue, and could not be written.
	unsent [][]byte
	// trouble says why the receiver gets nothing, and is nil if it does.
	trouble atomic.Pointer[string]
}

func (s *sender) encode(e entry) []byte {
	scheme, _ := s.Endpoint()
	e.Node = s.node
	return e.encode(s.Format, scheme == "udp")
}

func (s *sender) run(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		err := s.connection(ctx)
		if ctx.Err() != nil {
			return
		}
		why := explain(err)
		if before := s.trouble.Swap(&why); before == nil {
			retry = firstRetry
			slog.Warn("logs do not reach their receiver", "receiver", s.URL, "error", why)
		}
		s.changed()
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry):
		}
	}
}

func (s *sender) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: ioTimeout}
	scheme, address := s.Endpoint()
	if scheme != "tls" {
		return dialer.DialContext(ctx, scheme, address)
	}
	secure := tls.Dialer{NetDialer: dialer, Config: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: outside.Roots(*s.cas.Load())}}
	return secure.DialContext(ctx, "tcp", address)
}

// connection sends the queue over one connection, until that fails.
func (s *sender) connection(ctx context.Context) error {
	conn, err := s.dial(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		// Receivers say nothing. Reading tells of their end before a message is written into the void.
		_, err := io.Copy(io.Discard, conn)
		cancel(errors.Join(err, io.EOF))
	}()
	var proven <-chan time.Time
	for {
		sent, err := s.drain(ctx, conn)
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		// Only a datagram shows whether anyone listens for them.
		if _, datagrams := conn.(*net.UDPConn); proven == nil && (sent || !datagrams) {
			proven = time.After(provingTime)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.queue.filled:
		case <-proven:
			if s.trouble.Swap(nil) != nil {
				slog.Info("logs reach their receiver again", "receiver", s.URL)
				s.changed()
			}
		}
	}
}

// drain writes a bounded part of the queue, so that a busy connection gets to be proven too.
func (s *sender) drain(ctx context.Context, conn net.Conn) (sent bool, err error) {
	for range 100 {
		if len(s.unsent) == 0 && !s.next() {
			return sent, nil
		}
		if err := errors.Join(ctx.Err(), conn.SetWriteDeadline(time.Now().Add(ioTimeout))); err != nil {
			return sent, err
		}
		if _, err := conn.Write(s.unsent[0]); err != nil {
			return sent, err
		}
		s.unsent, sent = s.unsent[1:], true
	}
	wake(s.queue.filled)
	return sent, nil
}

func (s *sender) next() bool {
	message, dropped := s.queue.take()
	if dropped > 0 {
		s.unsent = append(s.unsent, s.encode(entry{
			Time: time.Now(), Source: config.LogServices, Log: logs.Machined,
			Message: fmt.Sprintf(`level=WARN msg="lines were not forwarded, as the receiver was away or too slow" lines=%d`, dropped),
		}))
	}
	if message != nil {
		s.unsent = append(s.unsent, message)
	}
	return len(s.unsent) > 0
}

// explain puts a failure in words that stay the same from one attempt to the next.
func explain(err error) string {
	switch {
	case errors.As(err, new(*net.DNSError)):
		return "its name does not resolve"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "no CA that the node trusts has signed its certificate; add its CA to extraCAs"
	case errors.As(err, new(x509.HostnameError)):
		return "its certificate is for another name"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "its certificate has expired, or is not valid for a server"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "it does not speak TLS"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens on that port"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "there is no route to it"
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return "it does not answer, or has stopped reading"
	}
	return "it closes the connection; check that it expects this protocol, and no client certificate"
}
