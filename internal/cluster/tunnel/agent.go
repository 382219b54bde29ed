package tunnel

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// The longest pause between attempts stays well under timing.patience.
const (
	firstPause = 100 * time.Millisecond
	lastPause  = 3 * time.Second
)

// LinkStatus is how this node's tunnel to one control plane is.
type LinkStatus struct {
	Open bool `json:"open"`
	// Reason says why it is not open.
	Reason string `json:"reason,omitempty"`
}

// Links has the control plane's name as its ID.
var Links = graph.Kind[LinkStatus]{Name: "tunnels"}

// endpoint is a control plane. One whose address changes is a new endpoint.
type endpoint struct {
	name    string
	address netip.Addr
}

type link struct {
	stop   context.CancelFunc
	status atomic.Pointer[LinkStatus]
	wake   func()
}

func (l *link) report(now LinkStatus) {
	if old := l.status.Swap(&now); old == nil || *old != now {
		l.wake()
	}
}

// agent keeps a tunnel to each control plane. It does so in every mode, because
// osctl has no other way to a node behind NAT.
type agent struct {
	*Tunnel
	links map[endpoint]*link
}

func (a *agent) reconcile(ctx context.Context, tx *graph.Tx) error {
	a.notify()
	settings, _ := resources.Settings.Get(tx)
	refusal, refused := resources.Refused.Get(tx)
	// The upgrade that an outdated node waits for may have to come through the tunnel.
	refused = refused && refusal.NeedsVersion == ""
	if roles := settings.Spec.Roles; refused || !roles.Kubelet() || roles.Has(config.RoleControlPlane) {
		a.keep(ctx, tx, nil)
		return nil
	}
	if _, err := resources.Cluster.Need(tx); err != nil {
		return err
	}
	servers, err := resources.Servers.Need(tx)
	if err != nil {
		return err
	}
	var wanted []endpoint
	for _, server := range servers {
		if server.Roles.Has(config.RoleControlPlane) && server.Address.IsValid() {
			wanted = append(wanted, endpoint{server.Name, server.Address})
		}
	}
	statuses := a.keep(ctx, tx, wanted)
	switch {
	case len(wanted) == 0:
		return wait.For("a control plane to open a tunnel to")
	case slices.Contains(slices.Collect(maps.Values(statuses)), LinkStatus{Open: true}):
		return nil
	}
	return wait.For("a tunnel to a control plane (%s: %s)", wanted[0].name, statuses[wanted[0].name].Reason)
}

// keep starts and stops links until just the wanted ones run, and publishes how they are.
func (a *agent) keep(ctx context.Context, tx *graph.Tx, wanted []endpoint) map[string]LinkStatus {
	for to, l := range a.links {
		if !slices.Contains(wanted, to) {
			l.stop()
			delete(a.links, to)
			Links.DeleteID(tx, to.name)
		}
	}
	statuses := map[string]LinkStatus{}
	for _, to := range wanted {
		if a.links[to] == nil {
			ctx, stop := context.WithCancel(ctx)
			l := &link{stop: stop, wake: tx.Wake}
			l.status.Store(&LinkStatus{Reason: "connecting"})
			a.links[to] = l
			go a.maintain(ctx, to, l)
		}
		statuses[to.name] = *a.links[to].status.Load()
		Links.SetID(tx, to.name, statuses[to.name])
	}
	return statuses
}

// maintain spreads its attempts, so that a control plane that comes back does not
// meet all nodes at once.
func (a *agent) maintain(ctx context.Context, to endpoint, l *link) {
	for pause := firstPause; ctx.Err() == nil; pause = min(pause+pause/2, lastPause) {
		started := time.Now()
		reason := "the control plane closed it"
		if err := a.open(ctx, to, l); err != nil {
			reason = status.Convert(err).Message()
		}
		if l.status.Load().Open && time.Since(started) > lastPause {
			pause = firstPause
		}
		l.report(LinkStatus{Reason: reason})
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// open runs one tunnel until it ends. Each has a connection of its own: after
// silence, the old one is the last thing to trust.
func (a *agent) open(ctx context.Context, to endpoint, l *link) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialCtx, dialed := context.WithTimeout(ctx, a.timing.dial)
	defer dialed()
	conn, err := a.dialPeer(dialCtx, netip.AddrPortFrom(to.address, client.Port).String(), to.name)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	inTime := context.AfterFunc(dialCtx, cancel)
	stream, err := tunnelv1.NewTunnelServiceClient(conn).Connect(ctx)
	if err == nil {
		// The first heartbeat says that the tunnel is accepted.
		_, err = stream.Recv()
	}
	if !inTime() {
		return errors.New("no answer")
	}
	if err != nil {
		return err
	}

	near, far := net.Pipe()
	session, err := yamux.Server(near, sessionConfig())
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()
	go func() {
		for conn, err := session.Accept(); err == nil; conn, err = session.Accept() {
			go a.answer(ctx, conn, view.serve)
		}
	}()
	l.report(LinkStatus{Open: true})
	return wire{
		send:    func(data []byte) error { return stream.Send(&tunnelv1.ConnectRequest{Data: data}) },
		receive: receiver(stream.Recv),
	}.carryAlive(ctx, far, a.timing)
}
