package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/namespace"
	"github.com/keelson-os/keelson/internal/provision/qemu"
)

const (
	lockName   = "supervisor.lock"
	launchName = "launch.lock"
	logName    = "supervisor.log"
	// stopTimeout is how long a supervisor gets to obey each signal.
	stopTimeout = 20 * time.Second
)

// ReportFD is the descriptor on which Launch waits for Run's report.
const ReportFD = 3

// Launch starts the supervisor of dir, unless it runs, and returns once it answers.
func Launch(ctx context.Context, dir provision.Dir) error {
	// Commands that power several nodes on at once start only one between them.
	turn, err := os.OpenFile(dir.Machines(launchName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = turn.Close() }()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if _, err := Call(ctx, dir, Request{Op: OpStatus}); !errors.Is(err, localnet.ErrStopped) {
		return err
	}
	if err := spawn(dir); err != nil {
		return err
	}
	if _, err := Call(ctx, dir, Request{Op: OpStatus}); err != nil {
		return fmt.Errorf("the cluster's supervisor ended at once; its log is %s", dir.Machines(logName))
	}
	return nil
}

func spawn(dir provision.Dir) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(dir.Machines(logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	failure, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = failure.Close() }()

	cmd := exec.Command(self, "cluster", Command, string(dir))
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	// The caller's environment may hold a private key, which the supervisor has no use for.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	cmd.ExtraFiles = []*os.File{report}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(cmd.Start(), report.Close()); err != nil {
		return err
	}
	if cause, _ := io.ReadAll(failure); len(cause) > 0 {
		// Its exit status says no more than the report did.
		_ = cmd.Wait()
		return errors.New(string(cause))
	}
	return cmd.Process.Release()
}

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

// Destroy ends the supervisor of dir, and removes the machines and all that they
// held on the host. It does not read the state file, which may be damaged.
func Destroy(ctx context.Context, dir provision.Dir) error {
	if err := stop(ctx, dir); err != nil {
		return err
	}
	if err := errors.Join(namespace.Clean(dir), qemu.Clean(dir)); err != nil {
		return err
	}
	// The state file goes last, as it marks what is left as ours to remove.
	entries, err := os.ReadDir(dir.Machines())
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, os.RemoveAll(dir.Machines(entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir.Machines())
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
