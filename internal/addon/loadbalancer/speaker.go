package loadbalancer

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/keelson-os/keelson/internal/neighbour"
)

// duty is an address's Service, and how well this node can serve that.
type duty struct {
	service *corev1.Service
	fitness fitness
}

// post is a node's state for one address.
type post struct {
	duty
	// line is nil while the node cannot answer, and trouble then says why.
	line    *line
	trouble string
	seat    seat
}

// line is an open wire. A card with another MAC address makes another.
type line struct {
	neighbour.Wire
	id   lineID
	stop context.CancelFunc
}

type lineID struct {
	link int
	mac  string
	ipv6 bool
}

// heard is a message, or the end of a line.
type heard struct {
	neighbour.Message
	line *line
	err  error
}

// speaker plays the seats on the node's links, all in one goroutine.
type speaker struct {
	node   string
	events record.EventRecorder
	posts  map[netip.Addr]*post
	lines  map[lineID]*line
	heard  chan heard
}

func newSpeaker(node string, events record.EventRecorder) *speaker {
	return &speaker{node: node, events: events, posts: map[netip.Addr]*post{}, lines: map[lineID]*line{}, heard: make(chan heard, 64)}
}

// run hands over all addresses, and returns, once duties is closed.
func (s *speaker) run(duties <-chan map[netip.Addr]duty) {
	checkups, moves := time.NewTicker(checkup), time.NewTimer(checkup)
	defer checkups.Stop()
	for open := true; open; moves.Reset(s.play(time.Now())) {
		select {
		case all, more := <-duties:
			s.take(all)
			open = more
		case <-checkups.C:
			for addr, p := range s.posts {
				s.connect(addr, p)
			}
		case h := <-s.heard:
			s.hear(h)
		case <-moves.C:
			// After a stall, what has come meanwhile counts before any silence does.
			for range len(s.heard) {
				s.hear(<-s.heard)
			}
		}
	}
}

func (s *speaker) take(duties map[netip.Addr]duty) {
	for addr, p := range s.posts {
		if _, kept := duties[addr]; !kept {
			s.disconnect(addr, p)
			delete(s.posts, addr)
		}
	}
	for addr, d := range duties {
		if p := s.posts[addr]; p != nil {
			p.duty = d
			continue
		}
		s.posts[addr] = &post{duty: d}
		s.connect(addr, s.posts[addr])
	}
}

// connect puts the post on the link that now leads to its address.
func (s *speaker) connect(addr netip.Addr, p *post) {
	link, err := neighbour.LinkTo(addr)
	if err == nil {
		mac := link.Attrs().HardwareAddr
		id := lineID{link.Attrs().Index, string(mac), addr.Is6()}
		if p.line != nil && p.line.id == id {
			return
		}
		s.disconnect(addr, p)
		if s.lines[id] == nil {
			var wire neighbour.Wire
			if wire, err = neighbour.Open(link, id.ipv6); err == nil {
				s.listen(id, wire)
			}
		}
		if err == nil {
			p.line, p.seat = s.lines[id], seat{mac: mac, delay: rand.N(spread)}
			err = p.line.Follow(addr)
		}
	}
	if err == nil {
		p.trouble = ""
		return
	}
	s.disconnect(addr, p)
	if p.trouble != err.Error() {
		p.trouble = err.Error()
		s.tell(p, corev1.EventTypeWarning, "CannotAnnounce", "%s cannot answer for %s: %v.", s.node, addr, err)
	}
}

func (s *speaker) listen(id lineID, wire neighbour.Wire) {
	ctx, stop := context.WithCancel(context.Background())
	l := &line{wire, id, stop}
	s.lines[id] = l
	go func() {
		for h := (heard{line: l}); h.err == nil; {
			h.Message, h.err = wire.Hear()
			select {
			case <-ctx.Done():
				return
			case s.heard <- h:
			}
		}
	}()
}

// disconnect hands the address over, and closes a line that no other post is on.
func (s *speaker) disconnect(addr netip.Addr, p *post) {
	l, now := p.line, time.Now()
	if l == nil {
		return
	}
	p.seat.rate(now, unfit)
	s.move(now, addr, p)
	_ = l.Unfollow(addr) // At worst the node hears questions that it ignores.
	p.line = nil
	for _, other := range s.posts {
		if other.line == l {
			return
		}
	}
	delete(s.lines, l.id)
	l.stop()
	_ = l.Close()
}

// play makes the moves that are due, and returns the time to the next.
func (s *speaker) play(now time.Time) time.Duration {
	next := checkup
	for addr, p := range s.posts {
		if p.line == nil {
			continue
		}
		p.seat.rate(now, p.fitness)
		if s.move(now, addr, p); !p.seat.idle() {
			next = min(next, p.seat.due.Sub(now))
		}
	}
	return next
}

func (s *speaker) move(now time.Time, addr netip.Addr, p *post) {
	var err error
	held := p.seat.holding
	switch p.seat.next(now) {
	case keepQuiet:
	case ask:
		err = p.line.Ask(addr)
	case announce:
		err = p.line.Announce(addr, p.seat.fitness.mark())
	}
	if err != nil {
		slog.Warn("cannot speak for an address", "address", addr, "error", err)
	}
	if p.seat.holding && !held {
		s.tell(p, corev1.EventTypeNormal, "Announcing", "%s answers for %s.", s.node, addr)
	}
}

func (s *speaker) hear(h heard) {
	if h.err != nil {
		slog.Warn("cannot listen on a link until the next check", "error", h.err)
		for addr, p := range s.posts {
			if p.line == h.line {
				s.disconnect(addr, p)
			}
		}
		return
	}
	if p := s.posts[h.Wants]; p != nil && p.line == h.line && p.seat.holding {
		_ = p.line.Answer(h.Message) // The neighbour asks again.
	}
	if p := s.posts[h.Has]; p != nil && p.line == h.line && p.seat.hear(time.Now(), h.MAC, h.Mark) {
		s.tell(p, corev1.EventTypeWarning, "AddressInUse",
			"The machine with the MAC address %s has %s, so no node answers for it; free it there, or take it out of addons.loadBalancer.pool.", h.MAC, h.Has)
	}
}

func (s *speaker) tell(p *post, kind, reason, format string, args ...any) {
	slog.Info(fmt.Sprintf(format, args...), "service", nameOf(p.service))
	s.events.Eventf(p.service, kind, reason, format, args...)
}
