// Package pace keeps polling from slowing what it waits for. On an emulated or
// overloaded machine, one check can cost as long as the pause between two.
package pace

import "time"

const (
	// share is how many times its own duration a check is followed by a pause.
	share = 30
	// longest bounds a pause that is stretched.
	longest = 8 * time.Second
	// blocked is the duration beyond which a check was waiting, not working.
	blocked = 2500 * time.Millisecond
)

// Pacer times one kind of check. The zero value is ready for use.
type Pacer struct{ last time.Duration }

// Pause returns how long to wait after a check that took so long: usual, or up
// to twenty times that if the last two checks were both slow.
func (p *Pacer) Pause(usual, took time.Duration) time.Duration {
	if took > blocked {
		return usual
	}
	cost := min(took, p.last)
	p.last = took
	return max(usual, min(share*cost, 20*usual, longest))
}

// Since returns the pause between looks at something that has been awaited since
// start: usual at first, then a thirtieth of the time so far, up to two seconds.
func Since(usual time.Duration, start time.Time) time.Duration {
	return max(usual, min(time.Since(start)/share, 2*time.Second))
}
