package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	defaultStopTimeout = 15 * time.Second
	firstBackOff       = 250 * time.Millisecond
	lastBackOff        = 10 * time.Second
	// stableTime is how long a process that was healthy must have run to wipe the slate.
	stableTime = 10 * time.Second
	// faultExits is how many exits it takes to blame the config.
	faultExits = 3
)

// reliesOn names the service on the same node without which each of these exits.
var reliesOn = map[string]string{
	resources.APIServer: resources.Etcd, resources.Kubelet: resources.Containerd,
	resources.ControllerManager: resources.APIServer, resources.Scheduler: resources.APIServer, resources.Proxy: resources.APIServer,
}

// unit is one service over all its processes. Its Supervisor's lock guards it.
type unit struct {
	*Supervisor
	name      string
	pipe      *logs.Pipe
	closePipe func()
	// side copies the side log of the last process.
	side sideLog
	rec  record
	// want is the last spec seen, which at first is the record's.
	want resources.Spec
	run  *run

	// exits counts the processes in a row that ended soon and unasked.
	exits int
	// excused counts those of them that lacked the service which they rely on.
	excused   int
	lastWords string
	notBefore time.Time
	// restarts are closed once the process that a Restart found is gone.
	restarts []chan struct{}
}

// run is one process of a unit.
type run struct {
	*process
	health
	cancel     context.CancelFunc
	ended      chan string
	wasHealthy bool
	// lacked is set if the service that it relies on was down as it started.
	lacked bool
	// killAt is set once the process was asked to stop.
	killAt time.Time
}

// backOff is the pause before the next start, after so many exits in a row.
func backOff(exits int) time.Duration {
	if exits <= 1 {
		return 0
	}
	return min(firstBackOff<<min(exits-2, 10), lastBackOff)
}

// step takes the unit one step towards want.
func (u *unit) step(ctx context.Context, tx *graph.Tx) error {
	if u.run != nil {
		select {
		case how := <-u.run.ended:
			u.exited(ctx, how)
		default:
			return u.tend(tx)
		}
	}
	if u.want.Off {
		if err := os.Remove(recordPath(u.dir, u.name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if !sameSpec(u.want, u.rec.Spec) {
		u.exits, u.excused, u.rec.Proven = 0, 0, false
	} else if left := time.Until(u.notBefore); left > 0 && len(u.restarts) == 0 {
		tx.After(left)
		return nil
	}
	return u.start(ctx, tx)
}

// tend looks after a process that runs.
func (u *unit) tend(tx *graph.Tx) error {
	r := u.run
	if r.killAt.IsZero() {
		reason := u.stopReason()
		if reason == "" {
			// The same to us, but to its owner an empty list may differ from none.
			u.rec.Spec = u.want
			return u.noteHealth()
		}
		slog.Info("stopping service", "service", u.name, "reason", reason)
		timeout := u.rec.Spec.StopTimeout
		if timeout == 0 {
			timeout = defaultStopTimeout
		}
		r.killAt, u.rec.Off = time.Now().Add(timeout), u.want.Off
		tx.After(timeout)
		return errors.Join(u.save(), r.signal(unix.SIGTERM))
	}
	if left := time.Until(r.killAt); left > 0 {
		tx.After(left)
		return nil
	}
	slog.Warn("killing service, which did not stop in time", "service", u.name)
	return r.signal(unix.SIGKILL)
}

func (u *unit) stopReason() string {
	switch {
	case u.want.Off:
		return "it is turned off"
	case !sameSpec(u.want, u.rec.Spec):
		return "its spec changed"
	case len(u.restarts) > 0:
		return "a restart was asked for"
	case u.run.hung.Load():
		return "it has stopped answering"
	}
	return ""
}

func (u *unit) noteHealth() error {
	if u.run.wasHealthy || !u.run.ready.Load() {
		return nil
	}
	slog.Info("service is healthy", "service", u.name)
	u.run.wasHealthy, u.rec.Proven = true, true
	return u.save()
}

func (u *unit) exited(ctx context.Context, how string) {
	r := u.run
	r.cancel()
	u.run, u.rec.LastExit = nil, how
	if !r.killAt.IsZero() {
		slog.Info("service stopped", "service", u.name, "how", how)
		return
	}
	var tail strings.Builder
	if err := errors.Join(u.pipe.Drain(), u.pipe.Log.Stream(ctx, false, lastWordsLines, &tail)); err != nil {
		slog.Warn("cannot read the service's log", "service", u.name, "error", err)
	}
	u.lastWords = how
	if words := lastWords(tail.String()); words != "" {
		u.rec.LastExit += ": " + words
		// A process that was killed had no say in it.
		if !strings.HasPrefix(how, "signal: ") {
			u.lastWords = words
		}
	}
	if r.wasHealthy && time.Since(u.rec.Started) > stableTime {
		u.exits, u.excused = 0, 0
	}
	// One config may restart both, and is not to be blamed and undone for that.
	if u.exits++; r.lacked || u.lacks() {
		u.excused++
	}
	u.notBefore = time.Now().Add(backOff(u.exits))
	slog.Warn("service exited", "service", u.name, "how", u.rec.LastExit)
}

func (u *unit) lacks() bool {
	other := u.units[u.reliesOn[u.name]]
	return other != nil && !other.status().Healthy
}

func (u *unit) start(ctx context.Context, tx *graph.Tx) error {
	if found, _ := filepath.Glob(u.want.Needs); u.want.Needs != "" && len(found) == 0 {
		return fmt.Errorf("it must not start without %s", u.want.Needs)
	}
	env, err := variables(u.want)
	if err := errors.Join(err, u.writeFiles()); err != nil {
		return err
	}
	u.rec.Spec, u.rec.PID, u.rec.Off = u.want, 0, false
	if err := errors.Join(u.save(), u.pipe.Drain()); err != nil {
		return err
	}
	output, err := u.pipe.Writer()
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	side, err := u.side.writer(ctx, u.logs, u.want)
	if err != nil {
		return err
	}
	defer func() { _ = side.Close() }() // Closing none is harmless.
	// A full log must not keep a service from starting.
	_, _ = fmt.Fprintf(u.pipe.Log, "%s%s at %s\n", startMark, u.name, time.Now().UTC().Format(time.RFC3339))
	proc, err := spawn(slices.Concat([]string{u.program, u.name}, u.want.Args), environment(env), u.want.User, output, side)
	if err != nil {
		return err
	}
	if !u.rec.Started.IsZero() {
		u.rec.Restarts++
	}
	stat, _ := readStat(proc.pid) // A child has one until it is reaped.
	u.rec.PID, u.rec.Ticks, u.rec.Started = proc.pid, stat.ticks, time.Now()
	slog.Info("started service", "service", u.name, "pid", proc.pid)
	u.watch(ctx, tx, proc)
	return u.save()
}

// environment adds PATH unless env has it.
func environment(env []string) []string {
	if slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }) {
		return env
	}
	return append([]string{"PATH=/usr/sbin:/usr/bin"}, env...)
}

func (u *unit) writeFiles() error {
	dir := filepath.Join(u.dir, u.name)
	for name := range u.rec.Spec.Files {
		if _, kept := u.want.Files[name]; !kept {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	for name, content := range u.want.Files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := atomicfile.Write(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// watch makes proc the unit's process, and has its end and its health wake the controller.
func (u *unit) watch(ctx context.Context, tx *graph.Tx, proc *process) {
	if err := u.confine(u.name, proc.pid); err != nil && !errors.Is(err, unix.ESRCH) {
		slog.Warn("service runs unprotected", "service", u.name, "error", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	r := &run{process: proc, cancel: cancel, ended: make(chan string, 1), lacked: u.lacks()}
	u.run = r
	context.AfterFunc(ctx, proc.close)
	go func() {
		if how, err := proc.wait(); err == nil {
			r.ended <- how
			tx.Wake()
		}
	}()
	go r.watchReady(ctx, u.rec.Spec.Ready, tx.Wake)
	if u.rec.Spec.Live != "" {
		go r.watchLive(ctx, u.rec.Spec.Live, u.hungTime, tx.Wake)
	}
}

func (u *unit) save() error { return u.rec.write(recordPath(u.dir, u.name)) }

func (u *unit) status() resources.Status {
	status := resources.Status{Restarts: u.rec.Restarts, Exits: u.exits, LastExit: u.rec.LastExit, Spec: u.rec.Spec}
	if u.run != nil {
		status.PID, status.Started = u.run.pid, u.rec.Started
		status.Healthy = u.run.killAt.IsZero() && u.run.ready.Load()
	}
	return status
}

// blocked says what is wrong with a service that is not healthy.
func (u *unit) blocked() error {
	switch {
	case u.run != nil && !u.run.killAt.IsZero() && u.want.Off:
		return wait.For("%s to stop", u.name)
	case u.run != nil && !u.run.killAt.IsZero():
		return wait.For("%s to restart", u.name)
	case u.exits-u.excused >= faultExits && u.rec.Spec.Customized && !u.rec.Proven:
		return wait.Fault("%s does not start with the configured settings: %s", u.name, u.lastWords)
	case u.exits > 1 && (u.run == nil || !u.run.wasHealthy):
		return wait.For("%s, which keeps exiting: %s", u.name, u.lastWords)
	}
	return wait.For("%s to become healthy", u.name)
}
