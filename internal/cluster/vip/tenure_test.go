package vip

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests. -rapid.seed=0 draws a new one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

var epoch = time.Unix(1000, 0)

func TestNext(t *testing.T) {
	holder := tenure{until: epoch.Add(hold), healthyAt: epoch}
	for name, c := range map[string]struct {
		tenure  tenure
		after   time.Duration
		healthy bool
		want    step
	}{
		"healthy":                  {tenure{}, 0, true, contend},
		"starting":                 {tenure{}, 0, false, rest},
		"holding":                  {holder, round, true, renew},
		"not ready for a moment":   {holder, grace - 1, false, renew},
		"not ready for longer":     {holder, grace, false, resign},
		"not renewed for a while":  {holder, hold - 1, true, renew},
		"not renewed for too long": {holder, hold, true, resign},
	} {
		if got := c.tenure.next(epoch.Add(c.after), c.healthy); got != c.want {
			t.Errorf("%s: got step %d, want %d", name, got, c.want)
		}
	}
}

func TestARoundBeginsAsTheTermEnds(t *testing.T) {
	contender := tenure{revision: 1, seenAt: epoch}
	for began, want := range map[time.Duration]time.Duration{0: round, term - round/4: term, term: term + round} {
		if got := contender.nextRound(epoch.Add(began)).Sub(epoch); got != want {
			t.Errorf("after the round at %s: got %s, want %s", began, got, want)
		}
	}
}

// player is a node in a simulation. Its link has the address until kernel.
type player struct {
	tenure
	kernel            time.Time
	sick, cutOff, off bool
}

// world is three nodes and the key in etcd, whose revision is 0 while it is absent.
type world struct {
	now              time.Time
	players          [3]player
	holder           int
	revision, writes int64
}

// write is a call that etcd carries out. Its answer takes the delay, and may be lost.
func (w *world) write(i int, delay time.Duration, lost bool) {
	w.writes++
	w.holder, w.revision = i, w.writes
	if p := &w.players[i]; !lost {
		p.wrote(w.now)
		p.kernel = p.until
	}
	w.now = w.now.Add(delay)
}

func (w *world) play(i int, delay time.Duration, lost bool) {
	p := &w.players[i]
	if p.off {
		return
	}
	own := w.revision != 0 && w.holder == i
	switch s := p.next(w.now, !p.sick); {
	case s == resign, s == renew && !p.cutOff && !own:
		p.resigned()
		if p.kernel = (time.Time{}); own && !p.cutOff {
			w.revision = 0
		}
	case p.cutOff:
	case s == rest:
		p.saw(w.now, w.revision)
	case s == renew, s == contend && p.mayTake(w.now, w.revision, own):
		w.write(i, delay, lost)
	}
}

func (w *world) holders() (found []int) {
	for i, p := range w.players {
		if w.now.Before(p.kernel) {
			found = append(found, i)
		}
	}
	return found
}

func TestOneHolderAtMostAndSoonOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{now: epoch}
		someone := rapid.IntRange(0, len(w.players)-1)
		pause := rapid.Map(rapid.IntRange(0, 20), func(n int) time.Duration { return time.Duration(n) * callTimeout / 20 })
		for range 300 {
			switch i := someone.Draw(t, "node"); rapid.IntRange(0, 11).Draw(t, "event") {
			case 8:
				w.players[i].sick = !w.players[i].sick
			case 9:
				w.players[i].cutOff = !w.players[i].cutOff
			case 10:
				// machined dies or comes back, and the kernel runs on.
				w.players[i].off, w.players[i].tenure = !w.players[i].off, tenure{}
			case 11:
				w.now = w.now.Add(pause.Draw(t, "pause"))
			default:
				w.play(i, pause.Draw(t, "delay"), rapid.IntRange(0, 5).Draw(t, "fate") == 5)
			}
			if holders := w.holders(); len(holders) > 1 {
				t.Fatalf("nodes %v have the address at once", holders)
			}
		}

		survivor := someone.Draw(t, "survivor")
		w.players[survivor].sick, w.players[survivor].cutOff, w.players[survivor].off = false, false, false
		for deadline := w.now.Add(term + 2*round); w.now.Before(deadline); w.now = w.now.Add(round) {
			w.play(survivor, 0, false)
		}
		if holders := w.holders(); !slices.Equal(holders, []int{survivor}) {
			t.Fatalf("only node %d lives, and %v have the address", survivor, holders)
		}
	})
}
