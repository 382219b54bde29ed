package provision

import (
	"os/exec"
	"runtime"
	"syscall"
)

// StartChild starts a machine's process so that, on Linux, it dies with this one.
// The channel gets the result of Wait.
func StartChild(cmd *exec.Cmd) (<-chan error, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	dieWithParent(cmd.SysProcAttr)
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// The kernel takes the thread for the parent, so it has to outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}
