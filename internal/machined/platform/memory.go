package platform

import "golang.org/x/sys/unix"

// MemoryMiB returns what the kernel has to hand out. In namespaces that is the host's.
func MemoryMiB() uint64 {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // It fails only for a bad pointer.
	return system.Totalram * uint64(system.Unit) >> 20
}
