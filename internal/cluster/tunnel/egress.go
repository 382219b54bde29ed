package tunnel

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// egress serves the apiserver's socket on a control plane. It does so in every
// mode, since an apiserver keeps its flags for a moment after the mode changes.
type egress struct {
	*Tunnel
	// stop is nil unless the socket listens.
	stop func()
}

func (e *egress) reconcile(ctx context.Context, tx *graph.Tx) error {
	e.notify()
	if settings, _ := resources.Settings.Get(tx); !settings.Spec.Roles.Has(config.RoleControlPlane) {
		if e.stop != nil {
			e.stop()
			e.stop = nil
		}
		e.closeSessions()
		resources.Egress.Delete(tx)
		return nil
	}
	if e.stop == nil {
		listener, err := e.listen()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(ctx)
		e.stop = func() { cancel(); _ = listener.Close() }
		context.AfterFunc(ctx, e.stop)
		go e.accept(ctx, listener)
	}
	resources.Egress.Set(tx, struct{}{})
	return nil
}

// listen closes the folder to others before the socket exists.
func (e *egress) listen() (net.Listener, error) {
	dir := filepath.Dir(e.socket)
	if err := os.MkdirAll(dir, 0o710); err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chown(dir, -1, e.user), os.Chmod(dir, 0o710), os.RemoveAll(e.socket)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", e.socket)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chown(e.socket, e.user, e.user), os.Chmod(e.socket, 0o600)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func (e *egress) accept(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go e.answer(ctx, conn, view.route)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			slog.Warn("could not accept a connection from the apiserver", "error", err)
			time.Sleep(time.Second)
		}
	}
}

func (t *Tunnel) closeSessions() {
	t.mu.Lock()
	sessions := maps.Clone(t.sessions)
	t.mu.Unlock()
	for name, session := range sessions {
		t.detach(name, session)
	}
}
