package balancer

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// link is one forwarded connection.
type link struct {
	client, server net.Conn
}

// drop resets both sides. After an orderly close, a client could mistake the cut
// for the end of the data, and the kernel would go on sending to a dead server.
func (l *link) drop() {
	for _, conn := range []net.Conn{l.client, l.server} {
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
	}
}

// Serve checks the servers and forwards the listener's connections until ctx
// ends, when it returns nil, or the listener is closed. It closes the listener
// and every connection before it returns, and may then be called again.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) error {
	serving, cancel := context.WithCancel(ctx)
	b.mu.Lock()
	b.serving = serving
	b.startChecks()
	b.mu.Unlock()
	defer b.shutDown(cancel)
	context.AfterFunc(serving, func() { _ = listener.Close() })

	for {
		client, err := listener.Accept()
		switch {
		case err == nil:
			b.workers.Go(func() { b.forward(serving, client) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// Running out of descriptors, say, is no reason to cut those who have one.
			b.log.Warn("could not accept a connection", "error", err)
			time.Sleep(b.timing.eager)
		}
	}
}

func (b *Balancer) shutDown(cancel context.CancelFunc) {
	b.mu.Lock()
	cancel()
	b.serving = nil
	for _, be := range b.backends {
		be.stop()
	}
	b.notify()
	b.mu.Unlock()
	b.workers.Wait()
}

func (b *Balancer) forward(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	be, server := b.dial(ctx)
	if be == nil {
		return
	}
	defer func() { _ = server.Close() }()

	l := &link{client: client, server: server}
	defer context.AfterFunc(ctx, l.drop)()
	b.mu.Lock()
	// The server may have been removed during the dial.
	if !slices.Contains(b.backends, be) && !slices.Contains(b.retired, be) {
		b.retired = append(b.retired, be)
	}
	be.links[l] = struct{}{}
	b.mu.Unlock()

	var upstream sync.WaitGroup
	upstream.Go(func() { l.copy(server, client) })
	l.copy(client, server)
	upstream.Wait()

	b.mu.Lock()
	delete(be.links, l)
	b.mu.Unlock()
}

func (l *link) copy(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		l.drop()
	} else if half, ok := to.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = to.Close()
	}
}

type dialed struct {
	backend *backend
	conn    net.Conn // nil if the dial failed
}

// dial connects to the first candidate that answers, or returns nil. It moves on
// from a slow one without giving it up, so that neither a silent server nor a
// slow network needs a time-out of the right length.
func (b *Balancer) dial(ctx context.Context) (*backend, net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, b.timing.giveUp)
	defer cancel()
	results := make(chan dialed)
	var tried []*backend
	for pending := 0; ctx.Err() == nil; {
		// The list is read anew each time, as a server may just have recovered.
		untried := slices.DeleteFunc(b.candidates(), func(be *backend) bool { return slices.Contains(tried, be) })
		if len(untried) > 0 {
			tried = append(tried, untried[0])
			pending++
			b.workers.Go(func() { b.dialOne(ctx, untried[0], results) })
		} else if pending == 0 {
			break
		}
		select {
		case result := <-results:
			if result.conn != nil {
				return result.backend, result.conn
			}
			pending--
		case <-time.After(b.timing.stagger):
		case <-ctx.Done():
		}
	}
	return nil, nil
}

func (b *Balancer) dialOne(ctx context.Context, be *backend, results chan<- dialed) {
	b.mu.Lock()
	dial := b.dialer
	b.mu.Unlock()
	conn, err := dial(ctx, be.Server)
	if err != nil {
		conn = nil
	}
	if err != nil && ctx.Err() == nil {
		be.checkSoon()
	}
	select {
	case results <- dialed{be, conn}:
	case <-ctx.Done():
		if err == nil {
			_ = conn.Close()
		}
	}
}
