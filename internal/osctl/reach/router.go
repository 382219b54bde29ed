package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const (
	// Poll is the pause between two looks at a node. People wait for what it finds.
	Poll = 150 * time.Millisecond

	// A new attempt finds a booting node sooner than TCP's own back-off does.
	connectTimeout = 2 * time.Second
	// An emulated node under load takes seconds for a handshake.
	dialTimeout = 10 * time.Second
	// headStart keeps control planes out of it when the direct route works.
	headStart = 500 * time.Millisecond
)

// Router connects to the nodes of one cluster. It is safe for concurrent use.
type Router struct {
	project *project.Project
	at      map[string]string
	person  func(node string) client.Credentials
	connect func(ctx context.Context, addr string) (net.Conn, error)
	// claims and claiming are set by UseClaims, before any other use.
	claims   map[string]identity.ClaimCode
	claiming bool
	hurry    *hurry

	mu     sync.Mutex
	relays map[string]*client.Client
	// found is where each node that has two addresses last answered.
	found map[string]string
}

// New returns a router. The addresses in at come before those in the cluster file.
func New(p *project.Project, at map[string]string) (*Router, error) {
	key, err := p.Key()
	if err != nil {
		return nil, err
	}
	trust, err := p.Trust()
	if err != nil {
		return nil, err
	}
	dial, local := localnet.Dialer(p.Dir())
	if !local {
		dial = func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	return &Router{
		project: p,
		at:      at,
		relays:  map[string]*client.Client{},
		found:   map[string]string{},
		person: func(node string) client.Credentials {
			return client.AsPerson(key.Private, trust.ID, trust.MachineCAs, node)
		},
		connect: func(ctx context.Context, addr string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			return dial(ctx, addr)
		},
	}, nil
}

// Close ends the connections to control planes, and with them all that run through one.
func (r *Router) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.relays {
		Close(c)
	}
	r.relays = nil
}

// Close closes a client, if there is one.
func Close(c *client.Client) {
	if c != nil {
		_ = c.Close() // Closing fails only the second time.
	}
}

// Address returns where a node is dialled, or "" if only a control plane can reach it.
func (r *Router) Address(node string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.found[node], r.at[node], r.project.Cluster.Nodes[node].Address)
}

// Dial makes one attempt to connect to a configured node, by every route. The
// node need not be in the cluster file. Errors match those of client.Dial.
func (r *Router) Dial(ctx context.Context, node string) (*client.Client, error) {
	ctx, release := r.hurry.bound(ctx)
	defer release()
	c, err := r.dial(ctx, node)
	if err == nil && r.hurry != nil {
		r.hurry.note()
	}
	return c, r.late(ctx, node, err)
}

func (r *Router) dial(ctx context.Context, node string) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	switch {
	case r.Address(node) == "":
		return r.relayed(ctx, node)
	case len(r.relaysFor(node)) == 0:
		return r.direct(ctx, node)
	}
	return r.either(ctx, node)
}

// either lets neither route hold up the other. Whatever answers at the node's
// own address settles the matter, even if it is not the node.
func (r *Router) either(ctx context.Context, node string) (*client.Client, error) {
	relayFailed := make(chan struct{})
	directFailed, directHasFailed := context.WithCancel(ctx)
	defer directHasFailed()
	direct := func(ctx context.Context) (*client.Client, error) {
		for {
			c, err := r.direct(ctx, node)
			if !errors.Is(err, client.ErrUnreachable) {
				return c, err
			}
			directHasFailed()
			select {
			case <-relayFailed:
				return nil, err
			case <-ctx.Done():
				return nil, err
			case <-time.After(Poll):
			}
		}
	}
	relayed := func(ctx context.Context) (*client.Client, error) {
		defer close(relayFailed)
		Sleep(directFailed, headStart)
		return r.relayed(ctx, node)
	}
	return race(ctx, func(err error) bool { return !errors.Is(err, client.ErrUnreachable) }, direct, relayed)
}

func (r *Router) relaysFor(node string) []string {
	var names []string
	for _, name := range r.project.Names() {
		if name != node && r.project.Cluster.Nodes[name].Roles.Has(config.RoleControlPlane) && r.Address(name) != "" {
			names = append(names, name)
		}
	}
	return names
}

// noRoute is why a node without an address was not reached.
type noRoute string

func (e noRoute) Error() string { return string(e) }
func (noRoute) Unwrap() error   { return client.ErrUnreachable }

func (r *Router) relayed(ctx context.Context, node string) (*client.Client, error) {
	var attempts []func(context.Context) (net.Conn, error)
	for _, via := range r.relaysFor(node) {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			c, err := r.relay(ctx, via)
			if err != nil {
				// Passed on, a blank or foreign control plane would be taken for the node itself.
				return nil, client.ErrUnreachable
			}
			return c.DialNode(ctx, node)
		})
	}
	if len(attempts) == 0 {
		return nil, noRoute(fmt.Sprintf("it has no address, and no control plane has one to reach it through; set its address in %s", r.project.File))
	}
	c, err := client.Dial(ctx, node, r.person(node), client.WithDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return race(ctx, func(error) bool { return false }, attempts...)
	}))
	if errors.Is(err, client.ErrUnreachable) {
		return nil, noRoute("it has no address, and no control plane that answers has a tunnel to it; check that it is on, and was booted with its bundle")
	}
	return c, err
}

// relay returns the one shared connection to a control plane.
func (r *Router) relay(ctx context.Context, via string) (*client.Client, error) {
	r.mu.Lock()
	c := r.relays[via]
	r.mu.Unlock()
	if c != nil {
		return c, nil
	}
	c, err := r.direct(ctx, via)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch other := r.relays[via]; {
	case r.relays == nil:
		Close(c)
		return nil, net.ErrClosed
	case other != nil:
		Close(c)
		return other, nil
	}
	r.relays[via] = c
	return c, nil
}
