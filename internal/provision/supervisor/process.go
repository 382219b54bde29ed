package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/namespace"
	"github.com/keelson-os/keelson/internal/provision/qemu"
)

const (
	launchName = "launch.lock"
	logName    = "supervisor.log"
)

// ReportFD is the descriptor on which Launch waits for Run's report.
const ReportFD = 3

// Launch starts the supervisor of dir, unless it runs, and returns once it answers.
func Launch(ctx context.Context, dir provision.Dir) error {
	// Commands that power several nodes on at once start only one between them.
	unlock, err := dir.Lock(launchName)
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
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
	cmd.SysProcAttr = detached()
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
