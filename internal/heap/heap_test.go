package heap

import (
	"runtime"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const mib = 1 << 20

// process is a model of a heap of a steady size, under a policy.
type process struct {
	policy
	now     sample
	percent int
	garbage float64
	// cycleCost is in seconds.
	cycleCost float64
}

func newProcess(live, cycleCost float64) *process {
	start := sample{at: time.Unix(0, 0), live: live, held: 2 * live}
	return &process{policy: policy{ceiling: 100, last: start, returned: start.at}, now: start, percent: 100, cycleCost: cycleCost}
}

func (p *process) collect() {
	p.now.cycles++
	p.now.cpu += p.cycleCost
	p.garbage = 0
}

// run allocates so many bytes a second, and returns the share of a core that collecting took.
func (p *process) run(d time.Duration, rate float64) float64 {
	before := p.now.cpu
	for end := p.now.at.Add(d); p.now.at.Before(end); {
		untilFull := max(p.now.live*float64(p.percent)/100-p.garbage, 0) / rate
		step := min(untilFull, halfLife.Seconds())
		p.now.at = p.now.at.Add(time.Duration(step * float64(time.Second)))
		p.now.allocated += step * rate
		p.garbage += step * rate
		p.now.held = max(p.now.held, p.now.live+p.garbage)
		if step == untilFull {
			p.collect()
		}
		var giveBack bool
		if p.percent, giveBack = p.next(p.now); giveBack {
			p.collect()
			p.now.held = p.now.live
		}
	}
	return (p.now.cpu - before) / d.Seconds()
}

func TestAQuietProcessGivesItsRoomBack(t *testing.T) {
	p := newProcess(100*mib, 0.1)
	p.run(5*time.Second, 100*mib)
	p.run(90*time.Second, mib/4)
	if p.percent != tightest || p.now.held > 125*mib {
		t.Errorf("it is at %d%%, and holds %.0f MiB", p.percent, p.now.held/mib)
	}
}

func TestABurstHasItsRoomAfterOneCycle(t *testing.T) {
	p := newProcess(100*mib, 0.1)
	p.run(5*time.Second, 100*mib)
	p.run(5*time.Minute, mib/4)
	before := p.now.cycles
	p.run(time.Second, 100*mib)
	if cycles := p.now.cycles - before; p.percent != 100 || cycles > 3 {
		t.Errorf("it is at %d%% after %v cycles", p.percent, cycles)
	}
}

// A dear cycle is what an emulated CPU makes of every one.
func TestCollectingStaysWithinTheBudgetOrTheDefault(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		live := rapid.Float64Range(4*mib, 500*mib).Draw(t, "live")
		cost := rapid.Float64Range(0.005, 5).Draw(t, "cost")
		rate := rapid.Float64Range(1<<10, 10*mib).Draw(t, "rate")
		p := newProcess(live, cost)
		p.run(time.Second, 2*live)
		const span = 4 * time.Hour
		byDefault, twoCycles := cost*rate/live, 2*cost/span.Seconds()
		if share := p.run(span, rate); share > 1.05*max(budget, byDefault)+twoCycles {
			t.Fatalf("collecting takes %.4f of a core, and by default %.4f", share, byDefault)
		}
	})
}

func TestTheRuntimeTellsOfEachCycle(t *testing.T) {
	collected := make(chan struct{}, 1)
	afterEachCycle(collected)
	before := read()
	for deadline, seen := time.Now().Add(time.Minute), 0; seen < 3; {
		runtime.GC()
		select {
		case <-collected:
			seen++
		default:
			if time.Now().After(deadline) {
				t.Fatalf("told of %d cycles only", seen)
			}
		}
	}
	if after := read(); after.cycles <= before.cycles || after.cpu <= before.cpu || after.live == 0 || after.held < after.live {
		t.Errorf("the samples are %+v and then %+v", before, after)
	}
}
