// Package heap sizes a Go process's heap to the pace at which it allocates.
//
// By default a heap may grow to twice what is live, however seldom that fills. Most
// of a node's processes are quiet nearly all the time, and there the room buys
// nothing. So a process gets only the room that keeps its collector within a small
// budget of CPU. One that is busy, or on a slow machine, is back at the default
// after a single cycle.
package heap

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Govern adjusts the collector for the rest of the process's life. It never gives
// more room than the process has at the call, and leaves a collector that is off alone.
func Govern() {
	ceiling := debug.SetGCPercent(100)
	debug.SetGCPercent(ceiling)
	if ceiling > tightest {
		go govern(policy{ceiling: ceiling, last: read(), returned: time.Now()})
	}
}

func govern(p policy) {
	collected := make(chan struct{}, 1)
	afterEachCycle(collected)
	tick := time.Tick(halfLife)
	for current := p.ceiling; ; {
		select {
		case <-tick:
		case <-collected:
		}
		percent, giveBack := p.next(read())
		if percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
		if giveBack {
			debug.FreeOSMemory()
		}
	}
}

// afterEachCycle leaves a piece of garbage, whose cleanup leaves the next.
func afterEachCycle(collected chan<- struct{}) {
	// With a pointer in it, it shares its memory with no object that might live on.
	runtime.AddCleanup(new(*byte), func(collected chan<- struct{}) {
		select {
		case collected <- struct{}{}:
		default:
		}
		afterEachCycle(collected)
	}, collected)
}

func read() sample {
	values := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/gc/cycles/total:gc-cycles"},
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(values)
	count := func(i int) float64 { return float64(values[i].Value.Uint64()) }
	return sample{at: time.Now(), allocated: count(0), cycles: count(1), cpu: values[2].Value.Float64(), live: count(3), held: count(4) + count(5)}
}
