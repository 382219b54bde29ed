package heap

import (
	"math"
	"time"
)

const (
	// budget is the share of one core that collecting may take before the heap gets more room.
	budget = 0.005
	// tightest is the least room, as a percentage of the live heap. Room is given in steps of it.
	tightest = 10
	// halfLife is how fast a burst of allocation is forgotten.
	halfLife = 5 * time.Second
	// worthReturning is the least, in bytes, that is worth a collection of its own.
	worthReturning = 2 << 20
)

// sample is the runtime's account at one time. Sizes are in bytes.
type sample struct {
	at time.Time
	// allocated, cycles and cpu are totals since the start; cpu is the collector's, in seconds.
	allocated, cycles, cpu float64
	// live is what the last cycle kept. held adds garbage, and free memory that the kernel does not have back.
	live, held float64
}

// policy decides from samples alone.
type policy struct {
	// ceiling is the percentage that the process would have had without us.
	ceiling int
	last    sample
	// rate is in bytes per second. It rises at once, and falls slowly.
	rate float64
	// cost is the seconds of CPU that a cycle takes.
	cost     float64
	returned time.Time
}

// next returns the percentage for the collector, and whether to collect now and give back what is free.
func (p *policy) next(now sample) (percent int, giveBack bool) {
	if elapsed := now.at.Sub(p.last.at); elapsed > 0 {
		remembered := p.rate * math.Exp2(-float64(elapsed)/float64(halfLife))
		p.rate = max(remembered, (now.allocated-p.last.allocated)/elapsed.Seconds())
	}
	if cycles := now.cycles - p.last.cycles; cycles > 0 {
		p.cost = (now.cpu - p.last.cpu) / cycles
	}
	p.last = now
	if p.cost == 0 || now.live == 0 {
		return p.ceiling, false
	}
	// With this many seconds between two cycles, they take just the budget.
	spacing := p.cost / budget
	steps := math.Ceil(100 * p.rate * spacing / now.live / tightest)
	percent = int(min(max(steps, 1)*tightest, float64(p.ceiling)))

	// The runtime returns memory only at a trickle, and keeps a tenth in hand.
	excess := now.held - 1.1*now.live*(1+float64(percent)/100)
	if giveBack = percent < p.ceiling && excess > worthReturning && now.at.Sub(p.returned).Seconds() > spacing; giveBack {
		p.returned = now.at
	}
	return percent, giveBack
}
