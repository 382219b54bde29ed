package clock

import (
	"math/bits"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// system is the clock that is kept. Tests bring their own.
type system interface {
	now() time.Time
	// step moves it at once.
	step(by time.Duration) error
	// slew has it make up an offset gradually, and learn its drift, given the time
	// until the next call. It also marks the clock as right.
	slew(o offset, poll time.Duration) error
}

// kernel copies its clock to the hardware's every 11 minutes, but only after a
// slew. So a mere lower bound never gets there, to pass for the time at the next boot.
type kernel struct{}

func (kernel) now() time.Time { return time.Now().Round(0) }

func (kernel) step(by time.Duration) error { return adjust(stepRequest(by)) }

func (kernel) slew(o offset, poll time.Duration) error { return adjust(slewRequest(o, poll)) }

func adjust(request unix.Timex) error {
	_, err := unix.Adjtimex(&request)
	return os.NewSyscallError("adjtimex", err)
}

func stepRequest(by time.Duration) unix.Timex {
	// The kernel wants a fraction that is not negative, as a Timespec has.
	t := unix.NsecToTimespec(int64(by))
	return unix.Timex{Modes: unix.ADJ_SETOFFSET | unix.ADJ_NANO, Time: unix.Timeval{Sec: t.Sec, Usec: t.Nsec}}
}

func slewRequest(o offset, poll time.Duration) unix.Timex {
	return unix.Timex{
		Modes:  unix.ADJ_STATUS | unix.ADJ_NANO | unix.ADJ_OFFSET | unix.ADJ_TIMECONST | unix.ADJ_MAXERROR | unix.ADJ_ESTERROR,
		Status: unix.STA_PLL,
		Offset: int64(min(max(o.ahead, -maxSlew), maxSlew)),
		// The loop is tuned to samples that come every 2^(Constant+4) seconds.
		Constant: int64(bits.Len64(uint64(poll/time.Second)) - 1 - 4),
		Maxerror: (o.ahead.Abs() + o.delay/2).Microseconds(),
		Esterror: o.ahead.Abs().Microseconds(),
	}
}
