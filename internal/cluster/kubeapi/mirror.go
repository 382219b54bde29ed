package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// The pause after a failure grows slowly, since a starting node waits on it.
	firstPause = 100 * time.Millisecond
	lastPause  = 3 * time.Second
	// shortWatch is the least that a watch lasts if the server is well.
	shortWatch = time.Second
)

var errNotListed = errors.New("the apiserver has not answered yet")

// Mirror is a copy of a collection that follows the apiserver.
type Mirror[V any] struct {
	wake func()
	stop context.CancelFunc

	mu    sync.Mutex
	items map[string]V // nil until the first list
	err   error
}

// Watch mirrors a collection until ctx ends or Stop is called. keep picks what to
// remember of an object. wake is called, from another goroutine, when the result
// of Items has changed.
func Watch[T, V any](ctx context.Context, c *Client, in Collection[T], keep func(*T) V, wake func()) *Mirror[V] {
	ctx, stop := context.WithCancel(ctx)
	m := &Mirror[V]{wake: wake, stop: stop, err: errNotListed}
	go (&follower[T, V]{Mirror: m, client: c, in: in, keep: keep}).run(ctx)
	return m
}

// Stop ends the watch.
func (m *Mirror[V]) Stop() { m.stop() }

// Items returns the objects by "namespace/name", or by name if they have no
// namespace. It fails only until the first list, and says why there is none. From
// then on it returns what it last knew, even while the apiserver is away.
func (m *Mirror[V]) Items() (map[string]V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.items), m.err
}

// update runs change under the lock, and wakes the owner if it says so.
func (m *Mirror[V]) update(change func() bool) {
	m.mu.Lock()
	changed := change()
	m.mu.Unlock()
	if changed {
		m.wake()
	}
}

type follower[T, V any] struct {
	*Mirror[V]
	client *Client
	in     Collection[T]
	keep   func(*T) V
	// version is where to resume watching. Without one, a list comes first.
	version string
}

func (f *follower[T, V]) run(ctx context.Context) {
	for pause := firstPause; ctx.Err() == nil; {
		started := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if Code(err) != 0 {
			// The version may be too old, or from before a restore.
			f.version = ""
		}
		if err != nil {
			f.failed(err)
		}
		if time.Since(started) > shortWatch {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
		pause = min(pause+pause/8, lastPause)
	}
}

func (f *follower[T, V]) failed(err error) {
	f.update(func() bool {
		// Network errors differ by their port numbers, and are all the same news.
		if Code(err) == 0 {
			err = errNotListed
		}
		if f.items != nil || f.err.Error() == err.Error() {
			return false
		}
		f.err = err
		return true
	})
}

func (f *follower[T, V]) follow(ctx context.Context) error {
	if f.version == "" {
		if err := f.list(ctx); err != nil {
			return err
		}
	}
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {f.version}}
	body, err := f.client.open(ctx, http.MethodGet, f.in.url(query), "", nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var e event
		if err := events.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := f.handle(e); err != nil {
			return err
		}
	}
}

func (f *follower[T, V]) key(object *T) string {
	meta := f.in.Meta(object)
	return path.Join(meta.Namespace, meta.Name)
}

func (f *follower[T, V]) list(ctx context.Context) error {
	items := map[string]V{}
	version, err := each(ctx, f.client, f.in, func(object *T) { items[f.key(object)] = f.keep(object) })
	if err != nil {
		return err
	}
	f.version = version
	f.update(func() bool {
		changed := !reflect.DeepEqual(f.items, items)
		f.items, f.err = items, nil
		return changed
	})
	return nil
}

type event struct {
	Type   string          `json:"type"`
	Object json.RawMessage `json:"object"`
}

func (f *follower[T, V]) handle(e event) error {
	if e.Type == "ERROR" {
		status := metav1.Status{Code: http.StatusInternalServerError}
		err := json.Unmarshal(e.Object, &status)
		return errors.Join(&Error{Code: int(status.Code), Message: status.Message}, err)
	}
	object := new(T)
	if err := json.Unmarshal(e.Object, object); err != nil {
		return err
	}
	f.version = f.in.Meta(object).ResourceVersion
	switch key := f.key(object); e.Type {
	case "ADDED", "MODIFIED":
		value := f.keep(object)
		f.update(func() bool {
			old, had := f.items[key]
			f.items[key] = value
			return !had || !reflect.DeepEqual(old, value)
		})
	case "DELETED":
		f.update(func() bool { delete(f.items, key); return true })
	}
	return nil
}
