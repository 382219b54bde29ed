package usernet

import (
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const (
	// queueLength is how many frames may wait for a port. A machine that does not
	// keep up loses the rest, and holds up no other.
	queueLength = 1024
	// maxLearned bounds the table of hardware addresses.
	maxLearned = 4096
)

// EverySide is the side of a port that no partition cuts off.
const EverySide = -1

type mac [header.EthernetAddressSize]byte

// Switch is a learning Ethernet switch that can be partitioned. The zero value has no ports.
type Switch struct {
	mu      sync.Mutex
	ports   []*Port
	learned map[mac]*Port
	sides   map[int]int
}

// Port is where one machine hangs on a switch.
type Port struct {
	sw    *Switch
	id    int
	queue chan []byte
}

// Attach adds a port. The ID is what SetSides knows it by.
func (s *Switch) Attach(id int) *Port {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &Port{sw: s, id: id, queue: make(chan []byte, queueLength)}
	s.ports = append(s.ports, p)
	return p
}

// SetSides maps the IDs of ports to sides, by default 0. Frames pass only within a side.
func (s *Switch) SetSides(sides map[int]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sides = sides
}

func (s *Switch) connected(a, b *Port) bool {
	x, y := s.sides[a.id], s.sides[b.id]
	return a != b && (x == y || x == EverySide || y == EverySide)
}

// Frames yields what the switch sends to the port, until Detach. Receivers share
// a frame, and must not change it.
func (p *Port) Frames() <-chan []byte { return p.queue }

// Send gives the switch a frame to keep. It never blocks.
func (p *Port) Send(frame []byte) {
	s := p.sw
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(frame) < header.EthernetMinimumSize || !slices.Contains(s.ports, p) {
		return
	}
	destination, source := mac(frame), mac(frame[len(mac{}):])
	if s.learned == nil || len(s.learned) >= maxLearned {
		s.learned = map[mac]*Port{}
	}
	// A group address is never learned, and so is always flooded.
	if source[0]&1 == 0 {
		s.learned[source] = p
	}
	targets := s.ports
	if known := s.learned[destination]; known != nil {
		targets = []*Port{known}
	}
	for _, target := range targets {
		if s.connected(p, target) {
			select {
			case target.queue <- frame:
			default:
			}
		}
	}
}

// Detach removes the port. It may be called twice.
func (p *Port) Detach() {
	s := p.sw
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.ports, p)
	if i < 0 {
		return
	}
	s.ports = slices.Delete(s.ports, i, i+1)
	for address, port := range s.learned {
		if port == p {
			delete(s.learned, address)
		}
	}
	close(p.queue)
}
