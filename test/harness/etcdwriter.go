package harness

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// etcdWritePause leaves the emulated CPUs to the work under test.
const etcdWritePause = 400 * time.Millisecond

// EtcdWriter writes one key after another through each member of etcd, and
// remembers those that were acknowledged.
type EtcdWriter struct {
	c       *Cluster
	prefix  string
	clients map[string]*clientv3.Client
	stops   []func()

	acknowledgements
}

// StartEtcdWriter returns once the first writes have been acknowledged.
func (c *Cluster) StartEtcdWriter(name string, members ...string) *EtcdWriter {
	c.t.Helper()
	w := &EtcdWriter{c: c, prefix: "/test/" + name + "/", clients: map[string]*clientv3.Client{}}
	for _, member := range members {
		client := c.EtcdClient(member)
		w.clients[member] = client
		w.stops = append(w.stops, c.repeat(etcdWritePause, func(ctx context.Context, round int) {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			key := fmt.Sprintf("%s%s/%d", w.prefix, member, round)
			if _, err := client.Put(ctx, key, key); err == nil {
				w.note(key)
			}
		}))
	}
	w.WaitProgress()
	return w
}

// WaitProgress waits until another write has been acknowledged.
func (w *EtcdWriter) WaitProgress() {
	w.c.t.Helper()
	start := time.Now()
	w.c.Eventually("etcd to acknowledge a write", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.last.Before(start) {
			return fmt.Errorf("it has acknowledged %d, all of them earlier", len(w.acknowledged))
		}
		return nil
	})
}

// Stop ends the writing, with one last acknowledged write.
func (w *EtcdWriter) Stop() {
	w.c.t.Helper()
	if w.stops != nil {
		w.WaitProgress()
	}
	for _, stop := range w.stops {
		stop()
	}
	w.stops = nil
}

// Verify stops the writer, and checks that every member holds every
// acknowledged write. It returns the longest time that passed without one.
func (w *EtcdWriter) Verify() (longestGap time.Duration) {
	w.c.t.Helper()
	w.Stop()
	w.c.t.Logf("%d writes were acknowledged, at most %v apart", len(w.acknowledged), w.longestGap.Round(time.Millisecond))
	for member, client := range w.clients {
		ctx, cancel := context.WithTimeout(w.c.t.Context(), requestTimeout)
		got, err := client.Get(ctx, w.prefix, clientv3.WithPrefix())
		cancel()
		if err != nil {
			w.c.t.Fatalf("read the writes back from %s: %v", member, err)
			return 0
		}
		present := map[string]bool{}
		for _, pair := range got.Kvs {
			present[string(pair.Key)] = string(pair.Value) == string(pair.Key)
		}
		if lost := slices.DeleteFunc(slices.Clone(w.acknowledged), func(key string) bool { return present[key] }); len(lost) > 0 {
			w.c.t.Errorf("%s has lost %d acknowledged writes: %v", member, len(lost), lost)
		}
	}
	return w.longestGap
}
