package clock

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/ntp"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// maxLag is how far behind its bound a hardware clock may be and still count as
	// running. It may keep local time, and certificates are backdated by as much.
	maxLag = 24 * time.Hour
	// maxYears is how far past its bound one may be. Firmware that keeps two digits
	// of the year takes 1970 for 2070.
	maxYears = 15
	// maxSlew is the most that the kernel corrects gradually.
	maxSlew = 500 * time.Millisecond
	// agreement is how close two servers' times are if both are right.
	agreement = time.Second
	// rewind is the least step back that leaves dates in the future which matter.
	rewind = time.Minute

	shortPoll = 64 * time.Second
	longPoll  = 1024 * time.Second
	// steady is the offset below which the clock can be left alone for longer.
	steady = 50 * time.Millisecond
)

// judge returns how far to move a clock that starts at now, and whether its date
// is then unknown.
func judge(now, bound time.Time) (move time.Duration, doubted bool) {
	switch lag := bound.Sub(now); {
	case now.After(bound.AddDate(maxYears, 0, 0)), lag > maxLag:
		return lag, true
	case lag > 0:
		return lag, false
	}
	return 0, false
}

// trusted reports whether certificates may take their dates from the clock.
func trusted(mode config.TimeSync, b boot) bool {
	switch {
	case b.Synced:
		return true
	case !b.Bounded, mode == config.SyncRequired:
		return false
	}
	return !b.Doubted || mode == config.SyncOptional || mode == config.SyncOff
}

// answer is a sample, and the server that gave it.
type answer struct {
	ntp.Sample
	server string
}

// offset is an answer, held against the clock.
type offset struct {
	server       string
	ahead, delay time.Duration
}

func (o offset) agrees(other offset) bool {
	return (o.ahead - other.ahead).Abs() <= agreement+(o.delay+other.delay)/2
}

// choose returns the nearest server of the largest group that agrees. Between
// groups of one size, the clock's own opinion decides.
func choose(offsets []offset) offset {
	group := func(o offset) []offset {
		return slices.DeleteFunc(slices.Clone(offsets), func(other offset) bool { return !o.agrees(other) })
	}
	centre := slices.MinFunc(offsets, func(a, b offset) int {
		return cmp.Or(cmp.Compare(len(group(b)), len(group(a))), cmp.Compare(a.ahead.Abs(), b.ahead.Abs()))
	})
	return slices.MinFunc(group(centre), func(a, b offset) int { return cmp.Compare(a.delay, b.delay) })
}

type action int

const (
	slew action = iota
	step
	// confirm leaves the clock alone until the next round has said the same.
	confirm
)

// correction decides what to do about o. A clock that was right jumps only on the
// word of two rounds in a row; unconfirmed is that of the round before, if any.
func correction(o offset, synced bool, unconfirmed *offset) action {
	switch {
	// A slow answer does not show that the clock is off.
	case o.ahead.Abs() <= maxSlew+o.delay/2:
		return slew
	case !synced, unconfirmed != nil && unconfirmed.agrees(o):
		return step
	}
	return confirm
}

// nextPoll returns the pause after a round that found the clock off by so much.
func nextPoll(last, off time.Duration) time.Duration {
	if off.Abs() > steady {
		return shortPoll
	}
	return min(max(2*last, shortPoll), longPoll)
}
