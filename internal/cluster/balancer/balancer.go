package balancer

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// Server is somewhere to forward to. One whose address changes is a new server.
type Server struct {
	Name string
	// Addr is a host and port.
	Addr string
}

// ServerStatus is what a balancer knows of a server.
type ServerStatus struct {
	Server
	Healthy bool
	// Reason says why the server is not healthy.
	Reason string
	// Connections counts the open connections. Changed does not report on it.
	Connections int
}

// Balancer forwards connections to servers. Its methods may be called
// concurrently, and before Serve.
type Balancer struct {
	log     *slog.Logger
	check   func(context.Context, Server) error
	timing  timing
	changed chan struct{}

	mu        sync.Mutex
	serving   context.Context // nil unless Serve is running
	backends  []*backend
	retired   []*backend // removed, but with connections that have nowhere better to go
	preferred string
	dialer    func(context.Context, Server) (net.Conn, error)
	workers   sync.WaitGroup
}

// backend is a server and its state, which Balancer.mu guards.
type backend struct {
	Server
	health     health
	reason     string
	stopChecks context.CancelFunc
	// suspect asks for a check ahead of time.
	suspect chan struct{}
	// promptAt is when the last check began that passed with time to spare.
	promptAt time.Time
	// spareUntil is how long it keeps its connections, after it has said that it is not ready.
	spareUntil time.Time
	links      map[*link]struct{}
}

// New returns a balancer with no servers. The name is for logs. check returns nil
// if the server is ready for clients. It must return when its context ends, and
// is called for several servers at once.
func New(name string, check func(ctx context.Context, s Server) error) *Balancer {
	return &Balancer{
		log:     slog.With("balancer", name),
		check:   check,
		timing:  defaultTiming,
		dialer:  dialTCP,
		changed: make(chan struct{}, 1),
	}
}

// SetServers replaces the list. Servers that stay keep their health and their
// connections. Connections to the others are dropped once a server is healthy.
func (b *Balancer) SetServers(servers []Server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var next []*backend
	for _, s := range servers {
		if find(next, s) == nil {
			next = append(next, cmp.Or(find(b.backends, s), b.newBackend(s)))
		}
	}
	if slices.Equal(next, b.backends) {
		return
	}
	for _, be := range b.backends {
		if !slices.Contains(next, be) {
			be.stop()
			b.retired = append(b.retired, be)
		}
	}
	b.retired = slices.DeleteFunc(b.retired, func(be *backend) bool {
		return len(be.links) == 0 || slices.Contains(next, be)
	})
	b.backends = next
	b.startChecks()
	b.evict()
	b.notify()
}

// newBackend takes back a retired server if it can, to keep its connections.
func (b *Balancer) newBackend(s Server) *backend {
	return cmp.Or(find(b.retired, s),
		&backend{Server: s, suspect: make(chan struct{}, 1), links: map[*link]struct{}{}})
}

func find(backends []*backend, s Server) *backend {
	if i := slices.IndexFunc(backends, func(be *backend) bool { return be.Server == s }); i >= 0 {
		return backends[i]
	}
	return nil
}

// Prefer names the server, usually the local one, that gets every new
// connection while it is healthy. An empty name prefers none.
func (b *Balancer) Prefer(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.preferred = name
}

// SetDialer says how new connections reach a server; nil goes back to TCP. The
// context covers only the attempt, and the connection must outlive it. The check
// given to New makes its own connections.
func (b *Balancer) SetDialer(dial func(context.Context, Server) (net.Conn, error)) {
	if dial == nil {
		dial = dialTCP
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dialer = dial
}

func dialTCP(ctx context.Context, s Server) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
}

// Status describes the servers, in the order given to SetServers.
func (b *Balancer) Status() []ServerStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	statuses := make([]ServerStatus, len(b.backends))
	for i, be := range b.backends {
		statuses[i] = ServerStatus{Server: be.Server, Healthy: be.health == healthy, Reason: be.reason, Connections: len(be.links)}
		if be.health == unchecked {
			statuses[i].Reason = "not checked yet"
		}
	}
	return statuses
}

// Changed receives after the list of servers, a server's health or its reason
// changes. It is always the same channel, holds one signal, and suits one reader.
func (b *Balancer) Changed() <-chan struct{} { return b.changed }

func (b *Balancer) notify() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *Balancer) anyHealthy() bool {
	return slices.ContainsFunc(b.backends, func(be *backend) bool { return be.health == healthy })
}

// evict drops the connections to failed and removed servers, if their clients
// would get a healthy one by dialling again.
func (b *Balancer) evict() {
	if !b.anyHealthy() {
		return
	}
	for _, be := range b.backends {
		if be.health == failed && !time.Now().Before(be.spareUntil) {
			b.dropLinks(be)
		}
	}
	for _, be := range b.retired {
		b.dropLinks(be)
	}
	b.retired = nil
}

func (b *Balancer) dropLinks(be *backend) {
	if len(be.links) > 0 {
		b.log.Info("dropping connections", "server", be.Name, "connections", len(be.links))
	}
	for l := range be.links {
		l.drop()
	}
	clear(be.links)
}

// candidates lists the servers to try for a new connection, best first: the
// healthy ones, or all if none is. Equals come in random order, so that nodes
// with the same list do not all choose the same server.
func (b *Balancer) candidates() []*backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := slices.Clone(b.backends)
	if b.anyHealthy() {
		list = slices.DeleteFunc(list, func(be *backend) bool { return be.health != healthy })
	}
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	load := func(be *backend) int {
		if be.Name == b.preferred && be.health != failed {
			return -1
		}
		return len(be.links)
	}
	slices.SortStableFunc(list, func(x, y *backend) int {
		return cmp.Or(cmp.Compare(y.health, x.health), cmp.Compare(load(x), load(y)))
	})
	return list
}
