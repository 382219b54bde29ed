package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Both leave time to try a second server before the lease lapses.
const (
	renewInterval = time.Second
	renewTimeout  = 6 * time.Second
)

// errRival means that the right to roll out is someone else's.
var errRival = errors.New("another rollout is running")

// lease is the right to run a rollout.
type lease struct {
	cluster    *cluster
	id, holder string
}

func rival(holder string) error {
	return fmt.Errorf("%w (%s); wait for it to end, or stop it", errRival, holder)
}

func (l lease) hold(ctx context.Context, record *rolloutv1.Record) (reply *rolloutv1.HoldResponse, err error) {
	err = l.cluster.insist(ctx, config.RoleEtcd, callTimeout, func(ctx context.Context, _ string, server rolloutv1.RolloutServiceClient) (err error) {
		reply, err = server.Hold(ctx, &rolloutv1.HoldRequest{Id: l.id, Holder: l.holder, Record: record})
		return err
	})
	return reply, err
}

// acquire outwaits a holder that was killed, and yields to one that renews.
func acquire(ctx context.Context, c *cluster, holder string, step func(string)) (lease, error) {
	l := lease{cluster: c, id: rand.Text(), holder: holder}
	for seen := int64(0); ; reach.Sleep(ctx, lookInterval) {
		reply, err := l.hold(ctx, nil)
		if err != nil || reply.GetHeld() {
			return l, err
		}
		if seen != 0 && reply.GetRenewal() != seen {
			return l, rival(reply.GetHolder())
		}
		seen = reply.GetRenewal()
		step("waiting to see whether an earlier rollout still runs (" + reply.GetHolder() + ")")
	}
}

// confirm comes before each step that must not be taken without the lease. It stores record unless that is nil.
func (l lease) confirm(ctx context.Context, record *rolloutv1.Record) error {
	reply, err := l.hold(ctx, record)
	if err != nil || reply.GetHeld() {
		return err
	}
	return rival(reply.GetHolder())
}

// keep renews the lease until ctx ends or another has taken it. Silence is no
// loss: nobody else can take the lease while etcd is away.
func (l lease) keep(ctx context.Context, lost func(error)) {
	for reach.Sleep(ctx, renewInterval) {
		server := l.cluster.servers(config.RoleEtcd)[0]
		if err := l.renewAt(ctx, server); errors.Is(err, errRival) {
			lost(err)
			return
		}
		l.cluster.failed.Store(&server)
	}
}

// renewAt keeps to one connection for as long as that works.
func (l lease) renewAt(ctx context.Context, server string) error {
	dial, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	conn, err := l.cluster.router.Dial(dial, server)
	if err != nil {
		return err
	}
	defer reach.Close(conn)
	for {
		call, cancel := context.WithTimeout(ctx, renewTimeout)
		reply, err := rolloutv1.NewRolloutServiceClient(conn.Conn()).Hold(call, &rolloutv1.HoldRequest{Id: l.id, Holder: l.holder})
		cancel()
		switch {
		case err == nil && !reply.GetHeld():
			return rival(reply.GetHolder())
		case err != nil && (reach.Lost(err) || len(l.cluster.servers(config.RoleEtcd)) > 1):
			return err
		case !reach.Sleep(ctx, renewInterval):
			return context.Cause(ctx)
		}
	}
}

func (l lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
	defer cancel()
	// A lease that is not given back lapses.
	_ = l.cluster.ask(ctx, config.RoleEtcd, renewTimeout, func(ctx context.Context, _ string, server rolloutv1.RolloutServiceClient) error {
		_, err := server.Release(ctx, &rolloutv1.ReleaseRequest{Id: l.id})
		return err
	})
}
