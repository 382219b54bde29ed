package guestagent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
)

const (
	initPID    = 1
	retryAfter = 5 * time.Second
)

// Controllers serve the agent's port whenever the machine has one. In namespaces it would be the host's.
func Controllers(g *graph.Graph, p platform.Platform) []graph.Controller {
	if !p.Hardware {
		return nil
	}
	k := &keeper{sysfs: "/sys", open: openPort, retry: retryAfter, watch: watchPorts, agent: agent{
		links:      func() ([]link, error) { return nodeLinks(g) },
		signalInit: func(signal syscall.Signal) error { return syscall.Kill(initPID, signal) },
	}}
	return []graph.Controller{k.controller()}
}

func watchPorts(ctx context.Context, wake func()) error {
	aboutPort := func(uevent []byte) bool { return bytes.Contains(uevent, []byte("\x00SUBSYSTEM=virtio-ports")) }
	return nlwatch.Devices(ctx, aboutPort, wake)
}

// keeper keeps the agent on its port.
type keeper struct {
	agent agent
	sysfs string
	open  func(device string) (*os.File, error)
	watch func(ctx context.Context, wake func()) error
	retry time.Duration

	watching bool
	busy     atomic.Bool
	// failed is the last failure, which is not logged again.
	failed string
}

func (k *keeper) controller() graph.Controller {
	return graph.Controller{Name: "guest-agent", Reconcile: k.reconcile}
}

// reconcile never fails: a node is no less ready for having no agent.
func (k *keeper) reconcile(ctx context.Context, tx *graph.Tx) error {
	if !k.watching {
		k.watching = true
		if err := k.watch(ctx, tx.Wake); err != nil {
			slog.Warn("a guest agent port that is added later will not be seen", "error", err)
		}
	}
	if device := findPort(k.sysfs); device != "" && !k.busy.Swap(true) {
		go func() {
			if err := k.serve(ctx, device); ctx.Err() == nil && err.Error() != k.failed {
				k.failed = err.Error()
				slog.Warn("the guest agent has lost its port", "error", err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(k.retry):
				k.busy.Store(false)
				tx.Wake()
			}
		}()
	}
	return nil
}

// serve goes on until the port fails or ctx ends.
func (k *keeper) serve(ctx context.Context, device string) error {
	port, err := k.open(device)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = port.Close() })
	for {
		if err := k.agent.serve(&session{File: port}); !errors.Is(err, io.EOF) {
			return err
		}
	}
}
