package platform

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hypervisor returns the first four letters of the hypervisor's name, from CPUID.
func hypervisor() uint32

const (
	tcg = 'T' | 'C'<<8 | 'G'<<16 | 'T'<<24
	// emulatedSlack is one tick of the kernel.
	emulatedSlack = 4 * time.Millisecond
)

// RelaxTimers lets the timers of this process, and of all that it starts, fire
// up to a tick late if QEMU emulates the CPU. Go's runtime watches itself with
// sleeps of 20 µs, and there each wake-up costs ten times that.
func RelaxTimers() error {
	if hypervisor() != tcg {
		return nil
	}
	if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(emulatedSlack), 0); errno != 0 {
		return errno
	}
	return nil
}
