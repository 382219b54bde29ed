package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
)

// Power is how the node goes down.
type Power struct {
	// TakeTurn clears the way to stop the node's etcd member. Calling done gives the turn back.
	TakeTurn func(ctx context.Context, force bool) (done func(), err error)
	// Reboot returns once the node has begun to.
	Reboot func() error
}

// Node implements upgradev1.UpgradeServiceServer, and judges the running image's trial.
type Node struct {
	upgradev1.UnimplementedUpgradeServiceServer

	graph *graph.Graph
	power Power
	slots slots
	// keys are the builder's.
	keys []string
	// unsupported is why the node cannot change its image.
	unsupported error
	files       runFiles

	turn turn
	// rebooting is set once an image was activated.
	rebooting atomic.Bool

	start sync.Once
	mu    sync.Mutex
	// settled is set after the first look at the disk, and trouble if the last one failed.
	settled bool
	trouble error
	failure failure
}

// runFiles are the paths that init and the logs know too.
type runFiles struct{ trial, waits, power, trialLogs string }

// New returns the node as init has booted it.
func New(g *graph.Graph, p platform.Platform, power Power, console io.Writer) *Node {
	n := &Node{
		graph: g, power: power,
		files: runFiles{layout.TrialFile, layout.TrialWaitsFile, layout.PowerFile, layout.TrialLogDir},
	}
	installed, releaseErr := artifact.ReadInstalled(artifact.ReleaseFile)
	n.keys, n.slots = installed.Keys, slots{running: installed.Release, console: console, chunk: mib, checkpoint: 16 * mib}
	if !p.Hardware {
		n.unsupported = errors.New("a node in namespaces runs a folder of its host, and has no slots; to try upgrades, create a cluster with --provider qemu")
		return n
	}
	if p.FromMedium {
		n.unsupported = errors.New("the node runs from a medium, and has no slots yet; install it with: osctl apply-config")
		return n
	}
	if efivars.Machine.SecureBoot() {
		n.slots.loadable = loadable
	}
	disk, diskErr := os.ReadFile(layout.BootDiskFile)
	booted, slotErr := os.ReadFile(layout.BootSlotFile)
	if err := errors.Join(releaseErr, diskErr, slotErr); err != nil {
		n.unsupported = fmt.Errorf("the node cannot tell what it runs: %w", err)
	}
	n.slots.disk = bootDisk(strings.TrimSpace(string(disk)))
	n.slots.slot, n.slots.running.RootHash, _ = strings.Cut(string(booted), " ")
	return n
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Summary is the package's part of the node's status.
type Summary struct {
	RootHash string
	OnTrial  bool
	// Failure and Notices are sentences.
	Failure string
	Notices []string
}

// Summary reads no disk.
func (n *Node) Summary() Summary {
	s := Summary{RootHash: n.slots.running.RootHash, OnTrial: exists(n.files.trial)}
	n.mu.Lock()
	defer n.mu.Unlock()
	if f := n.failure; f.Serial != 0 && !s.OnTrial {
		s.Failure = fmt.Sprintf("%s failed, and the node went back to %s: %s.", f.Release.Version, n.slots.running.Version, f.Reason)
	}
	if n.trouble != nil {
		s.Notices = []string{fmt.Sprintf("The state of the slots is not known: %v.", n.trouble)}
	}
	return s
}

// FailedLogs returns, by name, what the last boot that failed had only in memory.
// It reports false if no boot has failed.
func (n *Node) FailedLogs() (logs map[string]string, failed bool, err error) {
	n.mu.Lock()
	f := n.failure
	n.mu.Unlock()
	if f.Serial == 0 || exists(n.files.trial) {
		return nil, false, nil
	}
	report, err := n.slots.report()
	if report.Serial != f.Serial {
		report.Logs = map[string]string{"init": "init left no log of this boot: " + f.Reason + "\n"}
	}
	return report.Logs, true, err
}

// settle needs the turn.
func (n *Node) settle() (*view, error) {
	v, err := n.slots.settle()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.settled, n.trouble = true, err; err == nil {
		n.failure = v.record.Failure
	}
	return v, err
}
