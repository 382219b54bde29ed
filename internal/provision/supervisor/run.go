package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/namespace"
	"github.com/keelson-os/keelson/internal/provision/qemu"
)

// Run is the supervisor of the cluster in dir. It writes to report why it cannot
// start, if so, and closes it once it answers.
func Run(ctx context.Context, dir provision.Dir, report io.WriteCloser) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	lock, c, err := open(ctx, dir)
	if err != nil {
		_, _ = fmt.Fprint(report, err)
	}
	if closeErr := report.Close(); err != nil {
		return errors.Join(err, closeErr)
	}
	awaitEnd(ctx, lock)
	slog.Info("stopping")
	return errors.Join(c.close(), lock.Close())
}

func open(ctx context.Context, dir provision.Dir) (*os.File, *cluster, error) {
	lock, err := takeLock(dir)
	if err != nil {
		return nil, nil, err
	}
	state, err := provision.Load(dir)
	if err != nil {
		return nil, nil, err
	}
	provider, err := newProvider(dir, state)
	if err != nil {
		return nil, nil, err
	}
	c, err := serve(ctx, dir, state, provider)
	if err != nil {
		return nil, nil, errors.Join(err, provider.Close())
	}
	return lock, c, nil
}

func newProvider(dir provision.Dir, state *provision.State) (provision.Provider, error) {
	switch state.Provider {
	case provision.Namespace:
		return namespace.New(dir, state)
	case provision.QEMU:
		return qemu.New(dir, state)
	default:
		return nil, fmt.Errorf("this osctl has no provider %q; use the one that made the cluster", state.Provider)
	}
}

// serve opens every way in, until ctx ends. The control socket comes last, so
// that a supervisor that answers is whole.
func serve(ctx context.Context, dir provision.Dir, state *provision.State, provider provision.Provider) (*cluster, error) {
	if err := provider.Rewire(state.Machines); err != nil {
		return nil, err
	}
	api, err := serveKubernetes(ctx, state, provider.Dial)
	if err != nil {
		return nil, err
	}
	if err := state.Save(dir); err != nil {
		return nil, err
	}
	c := newCluster(dir, state, provider, api.follow)
	for _, p := range state.Published {
		if err := c.publish(ctx, p); err != nil {
			return nil, err
		}
	}
	dials, err := localnet.Listen(string(dir))
	if err != nil {
		return nil, err
	}
	go accept(ctx, dials, func(conn net.Conn) { localnet.Answer(ctx, conn, provider.Dial) })
	control, err := localnet.ListenSocket(dir.Machines(controlSocket))
	if err != nil {
		return nil, err
	}
	go accept(ctx, control, c.answer)
	return c, nil
}

// accept handles the listener's connections until ctx ends.
func accept(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err == nil {
			go handle(conn)
		} else if ctx.Err() == nil {
			// Descriptors have run out, most likely, and some may come free.
			slog.Warn("could not accept a connection", "error", err)
			time.Sleep(time.Second)
		}
	}
}

// awaitEnd returns when ctx ends, or the lock file is gone. With the folder
// deleted, nobody could find this process to stop it.
func awaitEnd(ctx context.Context, lock *os.File) {
	held, _ := lock.Stat()
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if now, err := os.Stat(lock.Name()); errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(held, now) {
			return
		}
	}
}
