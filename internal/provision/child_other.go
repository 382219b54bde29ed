//go:build !linux

package provision

import "syscall"

// dieWithParent has no means here. The provider's Clean ends the orphans.
func dieWithParent(*syscall.SysProcAttr) {}
