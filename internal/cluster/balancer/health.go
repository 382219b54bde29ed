package balancer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/pace"
)

// ErrUnready is for a check whose server answers that it is not ready. Every apiserver
// may say so while etcd elects a leader. Its clients are spared for that long, or
// they would all end up on whichever server was first to recover, and stay there.
var ErrUnready = errors.New("not ready")

// health is ordered from worst to best.
type health int

const (
	failed health = iota - 1
	unchecked
	healthy
)

type timing struct {
	// interval is the pause between checks, and eager the same while no server is healthy.
	interval, eager time.Duration
	// late is how long a check may take before it counts against the server.
	late time.Duration
	// giveUp is how long a check or a dial may take at all.
	giveUp time.Duration
	// stagger is how long a dial may take before the next server is dialled too.
	stagger time.Duration
	// waver is how long a server may say ErrUnready before its connections are dropped.
	waver time.Duration
}

// A silent server is noticed within interval + late.
var defaultTiming = timing{
	interval: time.Second,
	eager:    100 * time.Millisecond,
	late:     2 * time.Second,
	giveUp:   15 * time.Second,
	stagger:  250 * time.Millisecond,
	waver:    4 * time.Second,
}

func (b *Balancer) startChecks() {
	for _, be := range b.backends {
		if b.serving != nil && be.stopChecks == nil {
			ctx, cancel := context.WithCancel(b.serving)
			be.stopChecks = cancel
			b.workers.Go(func() { b.watch(ctx, be) })
		}
	}
}

func (be *backend) stop() {
	if be.stopChecks != nil {
		be.stopChecks()
	}
	be.stopChecks, be.health, be.reason = nil, unchecked, ""
}

func (b *Balancer) watch(ctx context.Context, be *backend) {
	var eager, calm pace.Pacer
	for start := time.Now(); ctx.Err() == nil; {
		began := time.Now()
		b.probe(ctx, be)
		took := time.Since(began)
		soon := min(pace.Since(b.timing.eager, start), b.timing.interval/2)
		b.pause(ctx, be, eager.Pause(soon, took), calm.Pause(b.timing.interval, took))
	}
}

// pause is short while no server is healthy. It is cut short when the last
// healthy server fails, or a dial to this one does.
func (b *Balancer) pause(ctx context.Context, be *backend, eager, interval time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(eager):
	}
	b.mu.Lock()
	hurry := !b.anyHealthy()
	b.mu.Unlock()
	if !hurry {
		select {
		case <-ctx.Done():
		case <-be.suspect:
		case <-time.After(interval - eager):
		}
	}
}

func (be *backend) checkSoon() {
	select {
	case be.suspect <- struct{}{}:
	default:
	}
}

// probe runs one check. A late one fails the server only in favour of a server
// that answers promptly. Otherwise it runs on, since the slow one may be this
// machine, or the only server that there is.
func (b *Balancer) probe(ctx context.Context, be *backend) {
	checkCtx, cancel := context.WithTimeout(ctx, b.timing.giveUp)
	defer cancel()
	started := time.Now()
	result := make(chan error, 1)
	b.workers.Go(func() { result <- b.check(checkCtx, be.Server) })

	late := time.NewTimer(b.timing.late)
	defer late.Stop()
	for {
		select {
		case err := <-result:
			b.record(ctx, be, started, err)
			return
		case <-late.C:
			if b.outrun(be, started) {
				b.record(ctx, be, started, fmt.Errorf("no answer within %s", b.timing.late))
				return
			}
			late.Reset(b.timing.eager)
		}
	}
}

// outrun reports whether another server has passed a check, promptly, that began
// after this one's did.
func (b *Balancer) outrun(be *backend, started time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.promptSince(be, started)
}

func (b *Balancer) promptSince(be *backend, started time.Time) bool {
	for _, other := range b.backends {
		if other != be && other.health == healthy && other.promptAt.After(started) {
			return true
		}
	}
	return false
}

func (b *Balancer) record(ctx context.Context, be *backend, started time.Time, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	next, reason := healthy, ""
	if err != nil {
		next, reason = failed, err.Error()
	} else if time.Since(started) < b.timing.late/2 {
		be.promptAt = started
	}
	if !errors.Is(err, ErrUnready) {
		be.spareUntil = time.Time{}
	} else if be.health == healthy {
		be.spareUntil = time.Now().Add(b.timing.waver)
	}
	if next != be.health {
		b.log.Info("server's health changed", "server", be.Name, "address", be.Addr, "healthy", err == nil, "reason", reason)
	}
	if next != be.health || reason != be.reason {
		be.health, be.reason = next, reason
		b.notify()
		b.hurryIfNoneHealthy()
	}
	// Only a check that passes shows that there is somewhere to move to. Old
	// news of a healthy server does not: all may have been cut off together.
	if err == nil || b.promptSince(be, started) {
		b.evict()
	}
}

func (b *Balancer) hurryIfNoneHealthy() {
	if !b.anyHealthy() {
		for _, be := range b.backends {
			be.checkSoon()
		}
	}
}
