package harness

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// watchSpan bounds one watch, since a partitioned server never closes its own.
const watchSpan = 10 * time.Second

// WatchReady fails the test if any of the Nodes stops being Ready before the
// returned function is called. The time of the condition's last change gives
// away whatever happens between two watches.
func (c *Cluster) WatchReady(nodes ...string) (finish func()) {
	c.t.Helper()
	since := map[string]time.Time{}
	for _, name := range nodes {
		node := c.Node(name)
		c.Must(NodeReady(node))
		since[name] = ReadyCondition(node).LastTransitionTime.Time
	}
	check := func(node *corev1.Node) {
		start, watched := since[node.Name]
		ready := ReadyCondition(node)
		if watched && (ready.Status != corev1.ConditionTrue || ready.LastTransitionTime.After(start)) {
			c.t.Errorf("%s did not stay Ready: %s since %s: %s", node.Name, ready.Status, ready.LastTransitionTime, ready.Message)
			delete(since, node.Name)
		}
	}
	api := c.API()
	stop := c.repeat(200*time.Millisecond, func(ctx context.Context, _ int) { api.watchNodes(ctx, check) })
	return func() {
		c.t.Helper()
		stop()
		for _, name := range nodes {
			check(c.Node(name))
		}
	}
}

// watchNodes reports every Node and then every change, until the watch ends for whatever reason.
func (a *API) watchNodes(ctx context.Context, report func(*corev1.Node)) {
	ctx, cancel := context.WithTimeout(ctx, watchSpan)
	defer cancel()
	body, err := a.Stream(ctx, "/api/v1/nodes?watch=true")
	if err != nil {
		return
	}
	defer func() { _ = body.Close() }()
	for decoder := json.NewDecoder(body); ; {
		var event struct {
			Object corev1.Node `json:"object"`
		}
		if decoder.Decode(&event) != nil {
			return
		}
		report(&event.Object)
	}
}
