package boot

import "time"

const (
	firstRestartDelay = 100 * time.Millisecond
	lastRestartDelay  = 5 * time.Second
	// steadyRun is how long machined must live for its earlier crashes to be forgotten.
	steadyRun = 30 * time.Second
	// maxShutdownCrashes keeps a machined that cannot run at all from holding
	// up a shutdown until the deadline.
	maxShutdownCrashes = 5
)

// state decides what follows each exit of machined. It does no I/O.
type state struct {
	// power is layout.PowerOff or layout.PowerReboot once one was asked for.
	power   string
	delay   time.Duration
	crashes int
}

// request records a wish to power off or reboot, and reports whether it begins
// the shutdown. The first wish stands, since machined has already acted on it.
func (s *state) request(power string) bool {
	if s.power != "" {
		return false
	}
	s.power = power
	return true
}

// exited reports whether machined is to start again, and after how long.
func (s *state) exited(clean bool, ranFor time.Duration) (delay time.Duration, restart bool) {
	if s.power != "" {
		s.crashes++
		return firstRestartDelay, !clean && s.crashes < maxShutdownCrashes
	}
	if ranFor >= steadyRun {
		s.delay = 0
	}
	s.delay = min(max(2*s.delay, firstRestartDelay), lastRestartDelay)
	return s.delay, true
}
