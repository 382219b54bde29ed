package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// ErrUnknown is the error for a name that is not one of the node's services.
var ErrUnknown = errors.New("no such service")

// Supervisor runs the node's services.
type Supervisor struct {
	program string
	dir     string
	logs    *logs.Store
	prepare func() error
	confine func(name string, pid int) error
	// hungTime is how long Spec.Live may fail.
	hungTime time.Duration
	reliesOn map[string]string

	mu    sync.Mutex
	units map[string]*unit
	// wake is set once the records are adopted.
	wake func()
}

// New returns a supervisor, which does nothing until its controllers run.
func New(p platform.Platform) *Supervisor {
	c := confinement{root: "/sys/fs/cgroup", hardware: p.Hardware, memoryMiB: int(platform.MemoryMiB())}
	return &Supervisor{
		program:  layout.Kube,
		dir:      servicesDir,
		logs:     logs.Node,
		prepare:  c.prepare,
		confine:  c.confine,
		hungTime: 5 * time.Minute,
		reliesOn: reliesOn,
		units:    map[string]*unit{},
	}
}

// Controllers have no Stop: each spec's owner turns its service off, in its turn.
func (s *Supervisor) Controllers() []graph.Controller {
	return []graph.Controller{{
		Name:      "services",
		Inputs:    graph.Kinds{resources.ServiceSpec},
		Outputs:   graph.Kinds{resources.Service},
		Reconcile: s.reconcile,
	}}
}

// Restart stops a service, which then starts again. It returns once the old
// process has exited and the service's status says so.
func (s *Supervisor) Restart(ctx context.Context, name string) error {
	done, err := s.askRestart(name)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-done:
		return nil
	}
}

func (s *Supervisor) askRestart(name string) (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, ok := s.units[name]
	if !ok || s.wake == nil {
		names := append(slices.Sorted(maps.Keys(s.units)), machinedName)
		return nil, fmt.Errorf("%w: %q; this node runs %s", ErrUnknown, name, strings.Join(names, ", "))
	}
	done := make(chan struct{})
	u.restarts = append(u.restarts, done)
	s.wake()
	return done, nil
}

func (s *Supervisor) reconcile(ctx context.Context, tx *graph.Tx) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wake == nil {
		if err := s.takeOver(ctx, tx); err != nil {
			return err
		}
		s.wake = tx.Wake
	}
	var errs []error
	for name, spec := range resources.ServiceSpec.List(tx) {
		if s.units[name] == nil && !spec.Off {
			errs = append(errs, s.addUnit(ctx, name))
		}
		if u := s.units[name]; u != nil {
			u.want = spec
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.units)) {
		errs = append(errs, s.advance(ctx, tx, s.units[name]))
	}
	return errors.Join(errs...)
}

// advance steps a unit and publishes how it is.
func (s *Supervisor) advance(ctx context.Context, tx *graph.Tx, u *unit) error {
	before := u.run
	err := u.step(ctx, tx)
	if before == nil || u.run != before {
		defer func() {
			for _, done := range u.restarts {
				close(done)
			}
			u.restarts = nil
		}()
	}
	if u.run == nil && u.want.Off && err == nil {
		u.closePipe()
		u.side.close()
		delete(s.units, u.name)
		resources.Service.DeleteID(tx, u.name)
		return nil
	}
	status := u.status()
	resources.Service.SetID(tx, u.name, status)
	if err != nil {
		return fmt.Errorf("%s: %w", u.name, err)
	}
	if !status.Healthy && !u.rec.Spec.Optional {
		return u.blocked()
	}
	return nil
}

func (s *Supervisor) addUnit(ctx context.Context, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	pipe, err := s.logs.Pipe(ctx, name)
	if err != nil {
		cancel()
		return err
	}
	s.units[name] = &unit{Supervisor: s, name: name, pipe: pipe, closePipe: func() {
		_ = pipe.Drain() // It fails only if the pipe is closed already.
		cancel()
	}}
	return nil
}

// takeOver adopts the services that an earlier machined left.
func (s *Supervisor) takeOver(ctx context.Context, tx *graph.Tx) error {
	if err := s.prepare(); err != nil {
		slog.Warn("system services are not protected from pods", "error", err)
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && s.units[name] == nil {
			if err := s.adoptUnit(ctx, tx, name); err != nil {
				return fmt.Errorf("adopting %s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *Supervisor) adoptUnit(ctx context.Context, tx *graph.Tx, name string) error {
	rec, err := readRecord(recordPath(s.dir, name))
	if err != nil {
		// With its spec unknown, a process that still runs has to make way.
		slog.Warn("cannot read the service's record", "service", name, "error", err)
		rec = record{Off: true}
	}
	if err := s.addUnit(ctx, name); err != nil {
		return err
	}
	u := s.units[name]
	if rec.PID == 0 {
		rec.PID, rec.Ticks = findWriter(u.pipe.Path)
		rec.Started = time.Now()
	}
	u.rec, u.want = rec, rec.Spec
	u.want.Off = rec.Off
	proc, err := adopt(rec.PID, rec.Ticks)
	if err != nil {
		u.closePipe()
		delete(s.units, name)
		return err
	}
	if proc != nil {
		slog.Info("adopted service", "service", name, "pid", proc.pid)
		u.watch(ctx, tx, proc)
	}
	return u.side.follow(ctx, s.logs, rec.Spec.SideLog)
}
