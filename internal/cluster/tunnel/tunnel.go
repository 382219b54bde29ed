package tunnel

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
)

type timing struct {
	// heartbeat is the pause between two, and silence how long a tunnel lasts without any.
	heartbeat, silence time.Duration
	// patience is how long a connection waits for a tunnel, pod or kubelet that
	// the apiserver may have heard of before we have.
	patience time.Duration
	// dial bounds one attempt to connect.
	dial time.Duration
}

var defaultTiming = timing{heartbeat: 5 * time.Second, silence: 20 * time.Second, patience: 8 * time.Second, dial: 10 * time.Second}

type peerConn interface {
	grpc.ClientConnInterface
	Close() error
}

// Tunnel is a node's end of its tunnels, whatever its roles.
type Tunnel struct {
	tunnelv1.UnimplementedTunnelServiceServer

	graph    *graph.Graph
	timing   timing
	socket   string
	user     int // who may connect to socket
	dialTCP  func(ctx context.Context, addr string) (net.Conn, error)
	dialPeer func(ctx context.Context, addr, name string) (peerConn, error)

	mu sync.Mutex
	// sessions holds the tunnels that end here, by node.
	sessions map[string]*yamux.Session
	pods     *kubeapi.Mirror[pod]
	// changed is closed, and replaced, when the view may have changed.
	changed chan struct{}
}

// New returns a Tunnel that does nothing until its controllers run in g.
func New(g *graph.Graph) *Tunnel {
	return &Tunnel{
		graph:  g,
		timing: defaultTiming,
		socket: resources.EgressSocket,
		user:   resources.UserKube,
		dialTCP: func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		},
		dialPeer: func(ctx context.Context, addr, name string) (peerConn, error) { return peer.Dial(ctx, g, addr, name) },
		sessions: map[string]*yamux.Session{},
		changed:  make(chan struct{}),
	}
}

// Controllers returns "egress", "tunnel" and "tunnel-pods". None has a Stop, so
// that osctl still reaches a node that is going down.
func (t *Tunnel) Controllers() []graph.Controller {
	return []graph.Controller{
		{
			Name:      "egress",
			Inputs:    graph.Kinds{resources.Settings, resources.Servers, resources.Records},
			Outputs:   graph.Kinds{resources.Egress},
			Reconcile: (&egress{Tunnel: t}).reconcile,
		},
		{
			Name:      "tunnel",
			Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Cluster, resources.Servers, node.Registered},
			Outputs:   graph.Kinds{Links},
			Reconcile: (&agent{Tunnel: t, links: map[endpoint]*link{}}).reconcile,
		},
		{
			Name:      "tunnel-pods",
			Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Credentials},
			Reconcile: (&podWatch{Tunnel: t}).reconcile,
		},
	}
}

func (t *Tunnel) notify() {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.changed)
	t.changed = make(chan struct{})
}

// view is taken for each connection. Those are rare beside changes to pods.
func (t *Tunnel) view() (view, <-chan struct{}) {
	t.mu.Lock()
	changed, pods := t.changed, t.pods
	v := view{tunnels: map[string]bool{}}
	for name, session := range t.sessions {
		v.tunnels[name] = !session.IsClosed()
	}
	t.mu.Unlock()

	settings, _ := resources.Settings.Get(t.graph)
	addresses, _ := resources.Addresses.Get(t.graph)
	registered, _ := node.Registered.Get(t.graph)
	v.self, v.network, v.addresses, v.kubeletPort = settings.Node, settings.Network, addresses.Node, registered.KubeletPort
	v.servers, _ = resources.Servers.Get(t.graph)
	v.records, _ = resources.Records.Get(t.graph)
	if pods != nil {
		v.pods, _ = pods.Items()
	}
	return v, changed
}

// decide asks again, as the view changes, while the answer is tentative.
func (t *Tunnel) decide(ctx context.Context, ask func(view) way) way {
	ctx, cancel := context.WithTimeout(ctx, t.timing.patience)
	defer cancel()
	for {
		v, changed := t.view()
		w := ask(v)
		if !w.tentative {
			return w
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return w
		}
	}
}

// follow makes the connection that w describes.
func (t *Tunnel) follow(ctx context.Context, w way, to target) (net.Conn, error) {
	switch {
	case w.refusal != "":
		return nil, errors.New(w.refusal)
	case w.node != "":
		return t.dialThrough(ctx, w.node, to)
	}
	ctx, cancel := context.WithTimeout(ctx, t.timing.dial)
	defer cancel()
	var first error
	for _, host := range w.hosts {
		conn, err := t.dialTCP(ctx, target{host, to.port}.String())
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}
