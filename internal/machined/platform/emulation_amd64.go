package platform

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// hypervisor returns the first four letters of the hypervisor's name, from CPUID.
func hypervisor() uint32

const (
	tcg = 'T' | 'C'<<8 | 'G'<<16 | 'T'<<24
	// emulatedSlack is one tick of the kernel.
	emulatedSlack = 4 * time.Millisecond
	emulatedSlice = 20 * time.Millisecond
)

// SuitEmulation changes how this process, and all that it starts, is scheduled if
// QEMU emulates the CPU.
//
// Timers may fire up to a tick late: Go's runtime watches itself with sleeps of
// 20 µs, and there each wake-up costs ten times that. And a thread keeps the CPU
// for a long slice, even when another wakes: each switch between processes
// empties QEMU's caches of addresses and of jumps.
func SuitEmulation() error {
	if hypervisor() != tcg {
		return nil
	}
	if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(emulatedSlack), 0); errno != 0 {
		return errno
	}
	attr := unix.SchedAttr{Size: unix.SizeofSchedAttr, Policy: unix.SCHED_BATCH, Runtime: uint64(emulatedSlice)}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_SCHED_SETATTR, 0, uintptr(unsafe.Pointer(&attr)), 0); errno != 0 {
		return errno
	}
	return nil
}
