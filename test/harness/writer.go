package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	writePause   = 100 * time.Millisecond
	writeTimeout = 3 * time.Second
)

// Writer creates one ConfigMap after another, and remembers those that the cluster acknowledged.
type Writer struct {
	c    *Cluster
	stop func()

	acknowledgements
	failures    int
	lastFailure error
}

// acknowledgements is what a writer has been promised.
type acknowledgements struct {
	mu           sync.Mutex
	acknowledged []string
	last         time.Time
	longestGap   time.Duration
}

func (a *acknowledgements) note(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.last.IsZero() {
		a.longestGap = max(a.longestGap, time.Since(a.last))
	}
	a.acknowledged, a.last = append(a.acknowledged, name), time.Now()
}

// StartWriter starts a Writer whose ConfigMaps are named after prefix.
func (c *Cluster) StartWriter(prefix string) *Writer {
	c.t.Helper()
	api := c.API()
	w := &Writer{c: c}
	w.stop = c.repeat(writePause, func(ctx context.Context, round int) {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		name := fmt.Sprintf("%s-%d", prefix, round)
		err := api.Create(ctx, Namespace+"/configmaps", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
		if err == nil {
			w.note(name)
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.failures++
		w.lastFailure = err
	})
	return w
}

// WaitProgress waits until the cluster has acknowledged ten more writes.
func (w *Writer) WaitProgress() {
	w.c.t.Helper()
	w.mu.Lock()
	goal := len(w.acknowledged) + 10
	w.mu.Unlock()
	w.c.Eventually("writes to be acknowledged", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.acknowledged) < goal {
			return errors.Join(fmt.Errorf("%d are missing", goal-len(w.acknowledged)), w.lastFailure)
		}
		return nil
	})
}

// Verify stops the writer, and checks that every acknowledged write is still there.
// It returns the longest time that passed between two.
func (w *Writer) Verify() (longestGap time.Duration) {
	w.c.t.Helper()
	w.stop()
	var list corev1.ConfigMapList
	w.c.Must(w.c.API().Get(w.c.t.Context(), Namespace+"/configmaps", &list))
	present := map[string]bool{}
	for i := range list.Items {
		present[list.Items[i].Name] = true
	}
	w.c.t.Logf("%d writes were acknowledged, at most %v apart, and %d were not", len(w.acknowledged), w.longestGap.Round(time.Millisecond), w.failures)
	if lost := slices.DeleteFunc(slices.Clone(w.acknowledged), func(name string) bool { return present[name] }); len(lost) > 0 {
		w.c.t.Errorf("%d acknowledged writes are lost: %v", len(lost), lost)
	}
	return w.longestGap
}

// repeat calls step over and over in the background, until stop is called or the test ends.
func (c *Cluster) repeat(pause time.Duration, step func(ctx context.Context, round int)) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for round := 0; ctx.Err() == nil; round++ {
			step(ctx, round)
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}
