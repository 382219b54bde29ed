package debug

import "time"

// resizes ticks, as Windows has no signal for a change of size.
func resizes() (changes <-chan time.Time, stop func()) {
	ticker := time.NewTicker(time.Second)
	return ticker.C, ticker.Stop
}
