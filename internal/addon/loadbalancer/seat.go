package loadbalancer

import (
	"bytes"
	"cmp"
	"net"
	"time"

	"github.com/keelson-os/keelson/internal/neighbour"
)

const (
	// beat is the time from one announcement of the holder to the next.
	beat = time.Second
	// silence is how long the others wait for one before they ask. A holder that answers them stays.
	silence = beat + beat/2
	// spread bounds the delay that keeps nodes of one fitness from stepping up at once.
	spread = 200 * time.Millisecond
	// patience is how long a holder may be less fit than another node. When the
	// apiservers go or come back, the nodes notice one by one, and a move cuts connections.
	patience = 15 * time.Second
	// strangerAfter is how many answered rounds of questions, with no announcement between, show that the machine is no node.
	strangerAfter = 3
)

// fitness says how well a node can serve an address. Its announcements carry it, so the numbers are fixed.
type fitness byte

const (
	// unfit cannot serve it. A holder says so once, as it lets go.
	unfit fitness = iota
	// doubtful may forward by rules that are out of date, which is better than no answer.
	doubtful
	fit
)

// markPrefix is a locally administered MAC address that ends in the format's version.
var markPrefix = [5]byte{0x02, 'k', 'l', 'b', 1}

func (f fitness) mark() neighbour.Mark { return neighbour.Mark(append(markPrefix[:], byte(f))) }

func fitnessIn(mark neighbour.Mark) (_ fitness, marked bool) {
	return fitness(mark[len(markPrefix)]), bytes.HasPrefix(mark[:], markPrefix[:])
}

// move is what a node sends for an address.
type move int

const (
	keepQuiet move = iota
	ask
	announce
)

// seat is one node's side of the contest for one address. It does no I/O.
type seat struct {
	mac net.HardwareAddr
	// delay is drawn once, below spread.
	delay   time.Duration
	fitness fitness
	holding bool
	// due is the time of the next move.
	due time.Time
	// asked counts the questions that nobody has answered.
	asked int
	// betterSince is zero unless this node is fitter than the holder.
	betterSince time.Time
	// answers counts the rounds of questions that got one since a node last announced the address.
	answers int
}

// idle reports whether there is no move to come.
func (s *seat) idle() bool { return s.fitness == unfit && !s.holding }

// turn lets fitter nodes go first.
func (s *seat) turn(now time.Time) time.Time {
	return now.Add(s.delay + time.Duration(fit-s.fitness)*(spread+spread/4))
}

func (s *seat) rate(now time.Time, f fitness) {
	was := s.fitness
	switch s.fitness = f; {
	case was == f:
	case s.holding:
		s.due = now
	case was == unfit:
		s.due, s.asked = s.turn(now), 0
	}
}

func (s *seat) next(now time.Time) move {
	switch {
	case s.idle() || now.Before(s.due):
		return keepQuiet
	case !s.holding && s.asked < neighbour.Probes:
		s.asked++
		s.due = now.Add(neighbour.ProbePatience)
		return ask
	}
	s.holding, s.due = s.fitness != unfit, now.Add(beat)
	s.betterSince, s.answers = time.Time{}, 0
	return announce
}

// hear notes that another machine has the address. It reports once that this is no node.
func (s *seat) hear(now time.Time, mac net.HardwareAddr, mark neighbour.Mark) (stranger bool) {
	if theirs, marked := fitnessIn(mark); marked {
		s.hearNode(now, mac, theirs)
		return false
	}
	if s.asked > 0 {
		s.answers++
		stranger = s.answers == strangerAfter
	}
	s.standBy(now)
	return stranger
}

func (s *seat) hearNode(now time.Time, mac net.HardwareAddr, theirs fitness) {
	s.answers = 0
	if theirs >= s.fitness {
		s.betterSince = time.Time{}
	} else if s.betterSince.IsZero() {
		s.betterSince = now
	}
	switch wins := cmp.Or(cmp.Compare(s.fitness, theirs), bytes.Compare(mac, s.mac)) > 0; {
	case s.holding && wins:
		// The neighbours have just been sent the wrong way.
		s.due = now
	case theirs == unfit, theirs < s.fitness && now.Sub(s.betterSince) >= patience:
		s.holding, s.due, s.asked = false, s.turn(now), neighbour.Probes
	default:
		s.standBy(now)
	}
}

func (s *seat) standBy(now time.Time) {
	s.holding, s.due, s.asked = false, s.turn(now).Add(silence), 0
}
