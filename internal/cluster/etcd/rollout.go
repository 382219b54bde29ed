package etcd

import (
	"context"
	"io"
)

// Disrupted names the node whose member holds the disruption key, if any does.
func (d *Disruptions) Disrupted(ctx context.Context) (string, error) {
	held, _, err := d.read(ctx)
	return held.Node, err
}

// HandOver has another voter lead, if the named node's member does and there is one.
func (c *Clients) HandOver(ctx context.Context, node string) error {
	members, err := c.Observe(ctx)
	own, _ := members.Named(node)
	successor, ok := members.Successor(node)
	if err != nil || !own.Leader || !ok {
		return err
	}
	return c.handOver(ctx, node, successor)
}

// Snapshot streams etcd's database, followed by its SHA-256 hash.
func (c *Clients) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	client, err := c.Cluster()
	if err != nil {
		return nil, ErrNoQuorum
	}
	return client.Snapshot(ctx)
}
