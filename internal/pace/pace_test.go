package pace

import (
	"testing"
	"time"
)

func TestPause(t *testing.T) {
	const ms = time.Millisecond
	var p Pacer
	for i, step := range []struct{ usual, took, want time.Duration }{
		{100 * ms, ms, 100 * ms},
		{100 * ms, 900 * ms, 100 * ms},
		{100 * ms, 20 * ms, 600 * ms},
		{100 * ms, 500 * ms, 600 * ms},
		{100 * ms, 500 * ms, 2000 * ms},
		{1000 * ms, 500 * ms, 8000 * ms},
		{1000 * ms, 5000 * ms, 1000 * ms},
		{1000 * ms, ms, 1000 * ms},
	} {
		if got := p.Pause(step.usual, step.took); got != step.want {
			t.Errorf("check %d: a pause of %s, want %s", i, got, step.want)
		}
	}
}

func TestSince(t *testing.T) {
	for waited, want := range map[time.Duration]time.Duration{0: time.Second / 10, 30 * time.Second: time.Second, time.Hour: 2 * time.Second} {
		if got := Since(time.Second/10, time.Now().Add(-waited)); got.Truncate(time.Second/10) != want {
			t.Errorf("after %s: a pause of %s, want %s", waited, got, want)
		}
	}
}
