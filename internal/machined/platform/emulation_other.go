//go:build !amd64

package platform

// RelaxTimers does nothing, as only on amd64 can it tell that the CPU is emulated.
func RelaxTimers() error { return nil }
