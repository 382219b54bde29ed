package loadbalancer

import (
	"net"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/neighbour"
)

const (
	instant = 10 * time.Millisecond
	// takeover is the longest that an address goes without a holder.
	takeover = silence + 2*spread + spread/4 + neighbour.Probes*neighbour.ProbePatience + 5*instant
)

// segment is a link with simulated time. Seats hear those on their own side.
type segment struct {
	now   time.Time
	seats []*seat
	side  map[*seat]int
	// home is the seat that a neighbour's cache points to.
	home *seat
}

func newSegment(delays ...time.Duration) *segment {
	g := &segment{now: time.Unix(1, 0), side: map[*seat]int{}}
	for i, delay := range delays {
		g.seats = append(g.seats, &seat{mac: net.HardwareAddr{2, 0, 0, 0, 0, byte(i)}, delay: delay})
		g.seats[i].rate(g.now, fit)
	}
	return g
}

// run lets all seats move before any hears, so that announcements cross.
func (g *segment) run(length time.Duration) {
	for range length / instant {
		g.now = g.now.Add(instant)
		var moves []move
		for _, s := range g.seats {
			moves = append(moves, s.next(g.now))
		}
		for i, from := range g.seats {
			g.deliver(from, moves[i])
		}
	}
}

func (g *segment) deliver(from *seat, m move) {
	if m == announce && g.side[from] == 0 {
		g.home = from
	}
	for _, to := range g.seats {
		switch {
		case to == from || g.side[to] != g.side[from]:
		case m == announce:
			to.hear(g.now, from.mac, from.fitness.mark())
		case m == ask && to.holding:
			from.hear(g.now, to.mac, neighbour.Mark{})
		}
	}
}

// holder fails unless just one seat on the neighbour's side holds, and gets its packets.
func (g *segment) holder(t rapid.TB) *seat {
	t.Helper()
	holders := slices.DeleteFunc(slices.Clone(g.seats), func(s *seat) bool { return !s.holding || g.side[s] != 0 })
	if len(holders) != 1 || holders[0] != g.home {
		t.Fatalf("%d seats hold the address, and packets go to %+v", len(holders), g.home)
	}
	return holders[0]
}

func TestOneOfTheFittestHoldsAfterAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		delay := rapid.Map(rapid.IntRange(0, 3), func(n int) time.Duration { return time.Duration(n) * spread / 4 })
		g := newSegment(rapid.SliceOfN(delay, 1, 5).Draw(t, "delays")...)
		some := rapid.SampledFrom(g.seats)
		t.Repeat(map[string]func(*rapid.T){
			"wait":    func(t *rapid.T) { g.run(instant * time.Duration(rapid.IntRange(1, 400).Draw(t, "instants"))) },
			"rate":    func(t *rapid.T) { some.Draw(t, "seat").rate(g.now, fitness(rapid.ByteMax(2).Draw(t, "fitness"))) },
			"split":   func(t *rapid.T) { g.side[some.Draw(t, "seat")] = rapid.IntRange(0, 2).Draw(t, "side") },
			"restart": func(t *rapid.T) { s := some.Draw(t, "seat"); *s = seat{mac: s.mac, delay: s.delay} },
		})
		clear(g.side)
		g.seats[0].rate(g.now, max(g.seats[0].fitness, doubtful))
		g.run(patience + beat + 2*takeover)
		holder := g.holder(t)
		if slices.ContainsFunc(g.seats, func(s *seat) bool { return s.fitness > holder.fitness }) {
			t.Fatalf("the holder has fitness %d, and is not the fittest", holder.fitness)
		}
		for range 20 {
			if g.run(beat); g.holder(t) != holder {
				t.Fatalf("the address moved for no reason")
			}
		}
	})
}

func TestHowSoonAnAddressMoves(t *testing.T) {
	g := newSegment(0, spread/2, spread-1)
	g.run(takeover)
	first := g.holder(t)
	first.rate(g.now, unfit)
	g.run(spread + 2*instant)
	second := g.holder(t)

	// Nodes that have lost the apiservers keep the address where it is, and still take over.
	second.rate(g.now, doubtful)
	g.run(2 * checkup)
	g.seats[2].rate(g.now, doubtful)
	if g.run(2 * patience); g.holder(t) != second || second == first {
		t.Fatal("the address is not with the second seat")
	}
	g.side[second] = 1
	g.run(takeover)
	g.holder(t)
}
