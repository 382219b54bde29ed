//go:build !amd64

package platform

// SuitEmulation does nothing, as only on amd64 can it tell that the CPU is emulated.
func SuitEmulation() error { return nil }
