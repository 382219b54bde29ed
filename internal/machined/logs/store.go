package logs

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// The logs that belong to no service.
const (
	Machined = "machined"
	Kernel   = "kernel"
)

// failurePoll is how often a starting node looks whether the boot entries have been read.
const failurePoll = 250 * time.Millisecond

// Node holds the logs of this node. There is one, as there is one default logger.
var Node = NewStore(layout.MemoryLogDir)

// Store is a set of logs.
type Store struct {
	// Failures, if set before the controllers run, adds failed boots to the earlier ones.
	Failures Failures

	runDir string

	mu sync.Mutex
	// home is the logs' folder on DATA, and diskDir the one that they are written
	// to, which differs on trial. Both are empty while DATA is not mounted.
	home, diskDir string
	logs          map[string]*Log
	listener      Listener
}

// NewStore returns a store whose FIFOs, and logs until there is a disk, lie in runDir.
func NewStore(runDir string) *Store { return &Store{runDir: runDir, logs: map[string]*Log{}} }

// Log returns the named log, which starts empty if it is new.
func (s *Store) Log(name string) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l, ok := s.logs[name]; ok {
		return l
	}
	memory := filepath.Join(s.runDir, name+".log")
	if name == Kernel {
		// Of a boot that fails, init should save the ring itself, and not find this copy.
		memory += "-copy"
	}
	l := &Log{
		name:      name,
		memory:    rotated{path: memory, limit: memoryLimit},
		tap:       s.listener.tap(name),
		followers: map[*follower]struct{}{},
	}
	_ = l.keepIn(s.diskDir) // It fails only in closing a file, and a new log has none.
	s.logs[name] = l
	return l
}

// names includes the services that ran earlier and have left a log.
func (s *Store) names() []string {
	past := s.past()
	s.mu.Lock()
	defer s.mu.Unlock()
	names := []string{Kernel}
	for name := range s.logs {
		names = append(names, name)
	}
	for _, dir := range append(past, s.runDir, s.diskDir) {
		names = append(names, namesIn(dir)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *Store) keepIn(dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if dir == s.diskDir {
		return nil
	}
	s.diskDir = dir
	var errs []error
	for _, l := range s.logs {
		errs = append(errs, l.keepIn(dir))
	}
	return errors.Join(errs...)
}

// Setup sends slog's output, and the trace of a crash, to machined's log.
func Setup() {
	log := Node.Log(Machined)
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	if err := catchCrashes(log, filepath.Join(Node.runDir, "crash")); err != nil {
		slog.Warn("a crash will show only on the console", "error", err)
	}
}

// catchCrashes logs the trace that the last machined left at path, and leaves the next one there.
func catchCrashes(log *Log, path string) error {
	if trace, err := os.ReadFile(path); err == nil && len(trace) > 0 {
		if _, err := log.Write(trace); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(debug.SetCrashOutput(file, debug.CrashOptions{}), file.Close())
}

// Controllers keep the node's logs on DATA for as long as it is mounted.
func Controllers() []graph.Controller {
	return []graph.Controller{Node.controller(), Node.kernelController()}
}

func (s *Store) setHome(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.home = dir
}

func (s *Store) leaveDisk() error {
	s.setHome("")
	return s.keepIn("")
}

func (s *Store) controller() graph.Controller {
	apart := false
	return graph.Controller{
		Name:   "logs",
		Inputs: graph.Kinds{resources.Volume, resources.Trial},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			data, ok := resources.Volume.GetID(tx, layout.PartitionData)
			if !ok {
				return s.leaveDisk()
			}
			dir := filepath.Join(data.Path, "log", "keelson")
			s.setHome(dir)
			// The trial is published long before DATA is mounted.
			if trial, _ := resources.Trial.Get(tx); trial.OnTrial {
				apart = true
				return s.keepIn(trialIn(dir))
			}
			s.sortBoots(tx, dir)
			if apart {
				apart = false
				return s.endTrial(trialIn(dir), dir)
			}
			return s.keepIn(dir)
		},
		Stop:     func(context.Context, *graph.Tx) error { return s.leaveDisk() },
		Outlasts: []string{"kubelet", "pods", "containerd", "flannel", "proxy", "addons", "control-plane", "etcd"},
	}
}

// sortBoots only warns, as a full disk is no reason for the logs to keep a node from being ready.
func (s *Store) sortBoots(tx *graph.Tx, dir string) {
	if s.Failures != nil {
		if _, known := s.Failures.FailedBoot(); !known {
			tx.After(failurePoll)
		}
	}
	if err := errors.Join(s.begin(dir), s.fileFailure(dir)); err != nil {
		slog.Warn("cannot set the logs of earlier boots aside", "error", err)
	}
}
