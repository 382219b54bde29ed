package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/stamp"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// callLimit is how long a call waits for the install. It is below any caller's own limit.
const callLimit = 30 * time.Second

// Busy is the answer of a node that is on its way to running from a disk.
type Busy string

func (b Busy) Error() string { return string(b) }

// Installer is a node that runs from a medium.
type Installer struct {
	graph   *graph.Graph
	machine machine
	console io.Writer
	// settle is how long the disks must stay the same to count as all there.
	settle time.Duration

	mu      sync.Mutex
	disks   []Disk
	changed time.Time
	// settled is set for good once they have, and ends the erasing.
	settled bool
	// stuck is why the node stays on the medium though a disk holds Keelson.
	stuck   error
	leaving Busy
	job     *job
	wake    func()
}

type job struct {
	path string
	done chan struct{}
	err  error
}

// New returns nil unless the node runs from a medium. reboot returns once the node has begun to.
func New(g *graph.Graph, p platform.Platform, reboot func() error, console io.Writer) *Installer {
	if !p.FromMedium {
		return nil
	}
	return &Installer{graph: g, machine: hardware{p, reboot}, console: console, settle: 5 * time.Second}
}

// Install returns nil only for a dry run that has found a disk. Otherwise the
// error is Busy, until the node reboots, or says why it is not installed.
func (i *Installer) Install(ctx context.Context, want config.Install, dryRun bool) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for !i.steady() {
		select {
		case <-ctx.Done():
			return Busy("it is still finding its disks")
		case <-time.After(i.settle / 20):
		}
	}
	i.mu.Lock()
	j, err := i.begin(want, dryRun)
	i.mu.Unlock()
	if j == nil {
		return err
	}
	select {
	case <-ctx.Done():
		return Busy("it is being installed to " + j.path)
	case <-j.done:
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if j.err == nil {
		return i.leaving
	}
	// The failure has been told, so the next call tries again.
	if i.job == j {
		i.job = nil
		i.wake()
	}
	return j.err
}

func (i *Installer) steady() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.settled && time.Since(i.changed) >= i.settle || i.leaving != ""
}

// begin returns the install that is under way, which it starts if need be. It needs the lock.
func (i *Installer) begin(want config.Install, dryRun bool) (*job, error) {
	switch {
	case i.leaving != "":
		return nil, i.leaving
	case i.job != nil:
		return i.job, nil
	}
	// What is about to be overwritten is judged by a fresh look.
	for n, d := range i.disks {
		i.disks[n] = i.machine.probe(d)
	}
	i.wake()
	target, err := choose(want, i.disks)
	if err != nil || dryRun {
		return nil, err
	}
	code, _ := resources.ClaimCode.Get(i.graph)
	i.job = &job{path: target.Path, done: make(chan struct{})}
	go i.run(i.job, stamp.Stamp{ClaimCode: code, Links: i.machine.stamp().Links})
	return i.job, nil
}

func (i *Installer) run(j *job, st stamp.Stamp) {
	err := i.machine.write(j.path, st, func(step string) { i.say("installing to %s: %s", j.path, step) })
	i.mu.Lock()
	defer i.mu.Unlock()
	defer i.wake()
	defer close(j.done)
	if err != nil {
		j.err = fmt.Errorf("the install to %s failed: %w", j.path, err)
		return
	}
	// The medium may be first in the boot order. If it is not, this is of no matter.
	if err := i.machine.handOver(j.path); err != nil {
		slog.Warn("the firmware was not told to boot the disk", "error", err)
	}
	j.err = i.leave(Busy("it is installed on " + j.path + ", and reboots from there"))
}

// leave needs the lock.
func (i *Installer) leave(why Busy) error {
	if err := i.machine.reboot(); err != nil {
		return errors.Join(errors.New("the node cannot reboot; turn it off and on"), err)
	}
	i.leaving = why
	return nil
}

func (i *Installer) say(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	slog.Info(line)
	_, _ = fmt.Fprintf(i.console, "keelson: %s\n", line) // An install is no worse for having no console.
}
