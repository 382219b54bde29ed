package vip

import (
	"time"

	"github.com/keelson-os/keelson/internal/machined/network"
)

const (
	// round is the time from one renewal, or one look at the claim, to the next.
	round = time.Second
	// hold is how long a write entitles to the address, from before it was sent.
	hold = network.MaxFloat
	// term is how long a claim must stand still before another node takes it.
	term = hold + time.Second
	// grace lets a holder outlast an apiserver that is not ready for a moment, as during an election in etcd.
	grace = 2 * time.Second
)

// step is what a node does in one round.
type step int

const (
	rest step = iota
	contend
	renew
	resign
)

// tenure is one node's side of the contest for one address. It does no I/O.
type tenure struct {
	// until is zero unless the node has taken the address, and not yet resigned.
	until     time.Time
	healthyAt time.Time
	// revision is that of the claim, which was first seen so at seenAt.
	revision int64
	seenAt   time.Time
}

func (t *tenure) holding() bool { return !t.until.IsZero() }

// next leaves the address alone on a node that is not healthy and does not know
// that it holds it. A machined that has just restarted is such a node.
func (t *tenure) next(now time.Time, healthy bool) step {
	if healthy {
		t.healthyAt = now
	}
	switch {
	case !t.holding() && healthy:
		return contend
	case !t.holding():
		return rest
	case !now.Before(t.until), now.Sub(t.healthyAt) >= grace:
		return resign
	}
	return renew
}

// nextRound comes early if the claim's term ends first.
func (t *tenure) nextRound(began time.Time) time.Time {
	next := began.Add(round)
	if ends := t.seenAt.Add(term); !t.holding() && ends.After(began) && ends.Before(next) {
		return ends
	}
	return next
}

// saw notes a claim that was read before now. Revision 0 stands for none.
func (t *tenure) saw(now time.Time, revision int64) {
	if revision != t.revision {
		t.revision, t.seenAt = revision, now
	}
}

// mayTake notes the claim too.
func (t *tenure) mayTake(now time.Time, revision int64, own bool) bool {
	t.saw(now, revision)
	return revision == 0 || own || now.Sub(t.seenAt) >= term
}

// wrote notes that etcd took a claim that was sent after began.
func (t *tenure) wrote(began time.Time) { t.until = began.Add(hold) }

func (t *tenure) resigned() { t.until = time.Time{} }
