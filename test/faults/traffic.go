package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/test/harness"
)

const (
	collection = harness.Namespace + "/configmaps"
	selected   = collection + "?labelSelector=faults"
	field      = "list"

	clients     = 4
	callPause   = 300 * time.Millisecond
	callTimeout = 3 * time.Second
	// watchSpan bounds one watch, since a server that is cut off never ends its own.
	watchSpan = 3 * time.Second
)

var keys = []string{"a", "b", "c"}

// Traffic is the clients. Each call goes to any one apiserver, healthy or not, and on either side of a partition.
type Traffic struct {
	c     *harness.Cluster
	start time.Time
	// stopClients and stopWatch return once those have ended.
	stopClients, stopWatch func()

	mu      sync.Mutex
	servers []*harness.API
	history History
}

// StartTraffic makes the keys, and runs clients against the control planes until Finish or Stop.
func StartTraffic(c *harness.Cluster, seed uint64, servers []string) *Traffic {
	t := &Traffic{c: c, start: time.Now()}
	t.Use(servers)
	for _, key := range keys {
		c.Must(c.API().Create(c.Context(), collection, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: key, Labels: map[string]string{"faults": ""}}}))
	}
	t.stopWatch = background(c.Context(), 1, func(ctx context.Context, _ int) { t.watch(ctx, rand.New(rand.NewPCG(seed, 1))) })
	t.stopClients = background(c.Context(), clients, func(ctx context.Context, id int) { t.client(ctx, id, rand.New(rand.NewPCG(seed, uint64(2+id)))) })
	return t
}

func background(ctx context.Context, count int, work func(ctx context.Context, id int)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for id := range count {
		running.Go(func() { work(ctx, id) })
	}
	return func() { cancel(); running.Wait() }
}

// Use says which control planes there are now.
func (t *Traffic) Use(nodes []string) {
	var servers []*harness.API
	for _, node := range nodes {
		servers = append(servers, t.c.APIAt(node))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.servers = servers
}

func (t *Traffic) anyServer(random *rand.Rand) *harness.API {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.servers[random.IntN(len(t.servers))]
}

// History returns what has been seen so far.
func (t *Traffic) History() History {
	t.mu.Lock()
	defer t.mu.Unlock()
	return History{Operations: slices.Clone(t.history.Operations), Events: slices.Clone(t.history.Events)}
}

func (t *Traffic) client(ctx context.Context, id int, random *rand.Rand) {
	for n := 0; ctx.Err() == nil; n++ {
		o := Operation{Client: id, Key: keys[random.IntN(len(keys))]}
		var object corev1.ConfigMap
		read := t.call(ctx, &o, func(ctx context.Context) Outcome {
			if t.anyServer(random).Get(ctx, collection+"/"+o.Key, &object) != nil {
				return ""
			}
			o.List = object.Data[field]
			return Read
		})
		if read {
			o.Token = fmt.Sprintf("%d.%d", id, n)
			object.Data = map[string]string{field: o.result()}
			t.call(ctx, &o, func(ctx context.Context) Outcome {
				return outcomeOf(t.anyServer(random).Update(ctx, collection+"/"+o.Key, &object))
			})
		}
		time.Sleep(time.Duration(random.Int64N(int64(2 * callPause))))
	}
}

func outcomeOf(err error) Outcome {
	switch refusal, answered := errors.AsType[*harness.StatusError](err); {
	case err == nil:
		return Written
	case answered && refusal.Code == http.StatusConflict:
		return Conflict
	}
	return Unknown
}

// call times do, and keeps the operation if it has an outcome. Stopping the clients cuts no call short.
func (t *Traffic) call(ctx context.Context, o *Operation, do func(context.Context) Outcome) (kept bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	o.Call = time.Since(t.start)
	if o.Outcome = do(ctx); o.Outcome == "" {
		return false
	}
	o.Return = time.Since(t.start)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.history.Operations = append(t.history.Operations, *o)
	return true
}

// watch goes on from where it was, on whichever server, and lists again only when told to.
func (t *Traffic) watch(ctx context.Context, random *rand.Rand) {
	for version := ""; ctx.Err() == nil; time.Sleep(callPause) {
		span, cancel := context.WithTimeout(ctx, watchSpan)
		if version == "" {
			version = t.relist(span, t.anyServer(random))
		} else {
			version = t.follow(span, t.anyServer(random), version)
		}
		cancel()
	}
}

func (t *Traffic) relist(ctx context.Context, server *harness.API) (version string) {
	var list corev1.ConfigMapList
	if server.Get(ctx, selected, &list) != nil {
		return ""
	}
	for _, object := range list.Items {
		t.saw(Event{Key: object.Name, List: object.Data[field], Relisted: true})
	}
	return list.ResourceVersion
}

// follow returns the last version that it saw, or none if the server has forgotten what came after that.
func (t *Traffic) follow(ctx context.Context, server *harness.API, version string) string {
	stream, err := server.Stream(ctx, selected+"&watch=true&resourceVersion="+version)
	if err != nil {
		return version
	}
	defer func() { _ = stream.Close() }()
	for decoder := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object struct {
				Metadata metav1.ObjectMeta
				Data     map[string]string
				Code     int
			}
		}
		switch err := decoder.Decode(&event); {
		case event.Object.Code == http.StatusGone:
			return ""
		case err != nil || event.Type == "ERROR":
			return version
		}
		t.saw(Event{Key: event.Object.Metadata.Name, List: event.Object.Data[field]})
		version = event.Object.Metadata.ResourceVersion
	}
}

func (t *Traffic) saw(e Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.history.Events = append(t.history.Events, e)
}

// Stop ends all clients.
func (t *Traffic) Stop() {
	t.stopClients()
	t.stopWatch()
}

// Finish stops the clients on a healthy cluster, and returns the history with each key's last list.
func (t *Traffic) Finish() History {
	t.stopClients()
	final := map[string]string{}
	t.c.Eventually("the watch to catch up", func() error {
		var list corev1.ConfigMapList
		if err := t.c.API().Get(t.c.Context(), selected, &list); err != nil {
			return err
		}
		watched := map[string]string{}
		for _, e := range t.History().Events {
			watched[e.Key] = e.List
		}
		for _, key := range keys {
			final[key] = ""
		}
		for _, object := range list.Items {
			final[object.Name] = object.Data[field]
		}
		for key := range final {
			if length(watched[key]) < length(final[key]) {
				return fmt.Errorf("it has %d of the %d writes to %s", length(watched[key]), length(final[key]), key)
			}
		}
		return nil
	})
	t.Stop()
	history := t.History()
	history.Final = final
	return history
}
