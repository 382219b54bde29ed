package apply

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

const (
	renewInterval = time.Second
	leaseTimeout  = 5 * time.Second
	// rivalPatience is how long a holder is believed while etcd is away, which may be its doing.
	rivalPatience = 30 * time.Second
)

// lease is the right to change the running nodes' settings, which is also that to
// upgrade them. Without a quorum a run goes on without it, as it may be the cure.
type lease struct {
	stop func()
	// since is when the way was found clear. It is zero until then, and while a rival holds the lease.
	since time.Time
	rival string
}

// needsLease is false for what must never wait: a claim, an admission, and a change of trust alone.
func (n *node) needsLease() bool {
	return n.sight.have != nil && !n.update.places && n.update.newSettings(n.sight.have)
}

// mindLease takes the lease and gives it back. It reports whether settings may be sent now.
func (r *run) mindLease(ctx context.Context) bool {
	if r.Restore != nil {
		return true
	}
	needed := slices.ContainsFunc(r.nodes, (*node).needsLease)
	switch underWay := slices.ContainsFunc(r.nodes, func(n *node) bool { return n.tried != 0 || n.sight.at.IsZero() }); {
	case needed && r.lease == nil:
		r.takeLease(ctx)
	case !needed && !underWay && r.lease != nil:
		r.lease.stop()
		r.lease = nil
	}
	// What the last holder did must have been seen on every node.
	return r.lease != nil && !r.lease.since.IsZero() &&
		!slices.ContainsFunc(r.nodes, func(n *node) bool { return n.sight.have != nil && n.sight.at.Before(r.lease.since) })
}

func (r *run) takeLease(ctx context.Context) {
	var servers []string
	for _, n := range r.nodes {
		switch {
		case n.sight.have == nil || !n.sight.have.settings.Spec.Roles.Server():
		case n.ready():
			servers = slices.Insert(servers, 0, n.name)
		default:
			servers = append(servers, n.name)
		}
	}
	ctx, stop := context.WithCancel(ctx)
	l := &lease{stop: stop}
	r.lease = l
	// Either may be unknown, and the words are only a hint.
	person, _, _ := r.project.Person()
	host, _ := os.Hostname()
	request := &rolloutv1.HoldRequest{Id: rand.Text(), Holder: fmt.Sprintf("apply-config by %s on %s, process %d", person, host, os.Getpid())}
	r.tending.Go(func() { r.holdLease(ctx, l, servers, request) })
}

func (r *run) holdLease(ctx context.Context, l *lease, servers []string, request *rolloutv1.HoldRequest) {
	var rivalSeen time.Time
	for ok := true; ok; ok = reach.Sleep(ctx, renewInterval) {
		var reply *rolloutv1.HoldResponse
		r.askServers(ctx, servers, func(ctx context.Context, server rolloutv1.RolloutServiceClient) (err error) {
			reply, err = server.Hold(ctx, request)
			return err
		})
		switch now := time.Now(); {
		case reply != nil && !reply.GetHeld():
			rivalSeen = now
			r.tell(ctx, func() { l.since, l.rival = time.Time{}, reply.GetHolder() })
		case reply.GetHeld() || now.Sub(rivalSeen) > rivalPatience:
			r.tell(ctx, func() {
				if l.since.IsZero() {
					l.since, l.rival = now, ""
				}
			})
		}
	}
	// A lease that is not given back lapses.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTimeout)
	defer cancel()
	r.askServers(ctx, servers, func(ctx context.Context, server rolloutv1.RolloutServiceClient) error {
		_, err := server.Release(ctx, &rolloutv1.ReleaseRequest{Id: request.GetId()})
		return err
	})
}

// askServers tries one after another, and moves the one that answers to the front.
func (r *run) askServers(ctx context.Context, servers []string, call func(context.Context, rolloutv1.RolloutServiceClient) error) {
	for i, server := range servers {
		ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
		c, err := r.router.Dial(ctx, server)
		if err == nil {
			err = call(ctx, rolloutv1.NewRolloutServiceClient(c.Conn()))
			reach.Close(c)
		}
		if cancel(); err == nil {
			servers[0], servers[i] = server, servers[0]
			return
		}
	}
}
