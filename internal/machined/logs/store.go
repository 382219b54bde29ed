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

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// The logs that belong to no service.
const (
	Machined = "machined"
	Kernel   = "kernel"
)

// Node holds the logs of this node. There is one, as there is one default logger.
var Node = NewStore(layout.MemoryLogDir)

// Store is a set of logs.
type Store struct {
	runDir string

	mu      sync.Mutex
	diskDir string
	logs    map[string]*Log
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
	l := &Log{
		name:      name,
		memory:    rotated{path: filepath.Join(s.runDir, name+".log"), limit: memoryLimit},
		followers: map[*follower]struct{}{},
	}
	_ = l.keepIn(s.diskDir) // It fails only in closing a file, and a new log has none.
	s.logs[name] = l
	return l
}

// names includes the services that ran earlier and have left a log.
func (s *Store) names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := []string{Kernel}
	for name := range s.logs {
		names = append(names, name)
	}
	for _, dir := range []string{s.runDir, s.diskDir} {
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
func Controllers() []graph.Controller { return []graph.Controller{Node.controller()} }

func (s *Store) controller() graph.Controller {
	apart := false
	return graph.Controller{
		Name:   "logs",
		Inputs: graph.Kinds{resources.Volume, resources.Trial},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			data, ok := resources.Volume.GetID(tx, layout.PartitionData)
			if !ok {
				return s.keepIn("")
			}
			dir := filepath.Join(data.Path, "log", "keelson")
			trialDir := filepath.Join(dir, filepath.Base(layout.TrialLogDir))
			// The trial is published long before DATA is mounted.
			if trial, _ := resources.Trial.Get(tx); trial.OnTrial {
				apart = true
				return s.keepIn(trialDir)
			} else if apart {
				apart = false
				return s.endTrial(trialDir, dir)
			}
			return s.keepIn(dir)
		},
		Stop:     func(context.Context, *graph.Tx) error { return s.keepIn("") },
		Outlasts: []string{"kubelet", "pods", "containerd", "flannel", "proxy", "control-plane", "etcd"},
	}
}
