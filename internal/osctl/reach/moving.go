package reach

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// direct dials a node at its address. One that is elsewhere for now may move to
// the file's address at any moment, so it is looked for at both.
func (r *Router) direct(ctx context.Context, node string) (*client.Client, error) {
	dial := func(address string) (*client.Client, error) {
		return client.Dial(ctx, address, r.person(node), client.WithDialer(r.connect))
	}
	first, second := r.Address(node), r.project.Cluster.Nodes[node].Address
	if first == second {
		second = r.at[node]
	}
	c, err := dial(first)
	if absent := errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrOtherNode); !absent || second == "" || second == first {
		return c, err
	}
	c, secondErr := dial(second)
	if secondErr != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found[node] = second
	// That connection would go on dialling where the node was.
	Close(r.relays[node])
	delete(r.relays, node)
	return c, nil
}
