//go:build unix

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
)

const (
	lockName = "supervisor.lock"
	// stopTimeout is how long a supervisor gets to obey each signal.
	stopTimeout = 20 * time.Second
)

func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// takeLock makes this process the supervisor of dir. It is a POSIX lock, since
// that names its holder, ends with it, and passes to no child.
func takeLock(dir provision.Dir) (*os.File, error) {
	f, err := os.OpenFile(dir.Machines(lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("another supervisor holds %s (%w); try again when it has stopped", f.Name(), err)
	}
	return f, nil
}

func stop(ctx context.Context, dir provision.Dir) error {
	lock, err := os.Open(dir.Machines(lockName))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err = signalHolder(ctx, lock, signal); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return err
}

// signalHolder signals the process that holds lock, and waits until none does.
func signalHolder(ctx context.Context, lock *os.File, signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for tick, sent := time.Tick(20*time.Millisecond), false; ; sent = true {
		holder := syscall.Flock_t{Type: syscall.F_WRLCK}
		if err := syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
			return err
		}
		if holder.Pid <= 0 {
			return errors.New("the cluster's supervisor runs in another container; destroy the cluster from there")
		}
		if !sent {
			if err := syscall.Kill(int(holder.Pid), signal); err != nil && !errors.Is(err, syscall.ESRCH) {
				return fmt.Errorf("stop the cluster's supervisor, process %d: %w", holder.Pid, err)
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the cluster's supervisor, process %d, has not ended: %w", holder.Pid, ctx.Err())
		case <-tick:
		}
	}
}
