package main

import (
	"context"
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// trial gives the harness what a test would.
type trial struct {
	ctx      context.Context
	verbose  bool
	failed   atomic.Bool
	cleanups []func()
}

// runTrial runs body and then its cleanups, and reports whether all went well.
func runTrial(ctx context.Context, verbose bool, body func(*trial)) bool {
	ctx, cancel := context.WithCancel(ctx)
	t := &trial{ctx: ctx, verbose: verbose}
	untilFatal(func() { body(t) })
	cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		untilFatal(cleanup)
	}
	return !t.Failed()
}

// untilFatal gives step a goroutine of its own, which Fatalf can end.
func untilFatal(step func()) {
	var running sync.WaitGroup
	running.Add(1)
	go func() {
		defer running.Done()
		step()
	}()
	running.Wait()
}

// sub runs a part whose cluster must be gone before the next part starts.
func (t *trial) sub(body func(*trial)) {
	if !runTrial(t.ctx, t.verbose, body) {
		t.Fatalf("the measurement is incomplete")
	}
}

func (t *trial) Helper()                  {}
func (t *trial) Failed() bool             { return t.failed.Load() }
func (t *trial) Context() context.Context { return t.ctx }
func (t *trial) Cleanup(cleanup func())   { t.cleanups = append(t.cleanups, cleanup) }

func (t *trial) Logf(format string, args ...any) {
	if t.verbose || t.Failed() {
		log.Printf(format, args...)
	}
}

func (t *trial) Errorf(format string, args ...any) {
	t.failed.Store(true)
	t.Logf(format, args...)
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}
