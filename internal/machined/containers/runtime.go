package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/logs"
)

const (
	// runDir and dataDir hold a folder for each session.
	runDir  = layout.RunDir + "/debug"
	dataDir = layout.DataDir + "/lib/keelson/debug"
	// leastRoom is the free space below which DATA counts as full.
	leastRoom = 64 << 20
	// startTime and removeTime allow for emulation, and for a busy disk.
	startTime  = 2 * time.Minute
	removeTime = time.Minute
	startPoll  = 50 * time.Millisecond
	// ownLog takes the output of the sessions' own containerds.
	ownLog = "debug"
)

// ownConfig leaves out all that serves Kubernetes, or touches what the node's containerd does.
const ownConfig = `version = 4
root = %[1]q
state = "%[2]s/state"
disabled_plugins = [
  "io.containerd.cri.v1.images",
  "io.containerd.cri.v1.runtime",
  "io.containerd.grpc.v1.cri",
  "io.containerd.podsandbox.controller.v1.podsandbox",
  "io.containerd.nri.v1.nri",
  "io.containerd.internal.v1.opt",
  "io.containerd.monitor.container.v1.restart",
  "io.containerd.differ.v1.erofs",
  "io.containerd.mount-handler.v1.erofs",
  "io.containerd.snapshotter.v1.erofs",
  "io.containerd.snapshotter.v1.blockfile",
]

[plugins."io.containerd.server.v1.grpc"]
address = "%[2]s/socket"

[plugins."io.containerd.server.v1.ttrpc"]
address = "%[2]s/socket.ttrpc"

[plugins."io.containerd.service.v1.diff-service"]
default = ["walking"]
`

// runtime is the containerd that a session uses.
type runtime struct {
	*client.Client
	// stop ends a containerd that is the session's own, and is nil for the node's.
	stop func()
}

func (r runtime) close() {
	_ = r.Close() // Nothing is in flight.
	if r.stop != nil {
		r.stop()
	}
}

func hasRoom(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Flags&unix.ST_RDONLY == 0 && fs.Bavail*uint64(fs.Bsize) >= leastRoom && fs.Ffree > 0
}

// openRuntime prefers the node's containerd, which has the node's images.
func openRuntime(ctx context.Context, id string, dataUsable bool, tell func(string)) (runtime, error) {
	dir, root := filepath.Join(runDir, id), filepath.Join(dataDir, id)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return runtime{}, fmt.Errorf("the node has no room in memory for a session: %w", err)
	}
	if !dataUsable {
		tell("DATA is full or cannot be written, so the image is kept in memory, and the node's own images are out of reach")
		root = filepath.Join(dir, "root")
	} else if c := answering(ctx, containerd.Socket); c != nil {
		return runtime{Client: c}, nil
	}
	tell("starting a containerd for this session")
	if err := os.WriteFile(filepath.Join(dir, "config.toml"), fmt.Appendf(nil, ownConfig, root, dir), 0o600); err != nil {
		return runtime{}, err
	}
	return startRuntime(ctx, dir)
}

// answering returns nil unless the containerd at socket answers.
func answering(ctx context.Context, socket string) *client.Client {
	c, err := containerd.Dial(socket)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	if _, err := c.Version(ctx); err != nil {
		_ = c.Close()
		return nil
	}
	return c
}

// startRuntime runs a containerd that dies with machined. Its shim does not, and is found again by the next.
func startRuntime(ctx context.Context, dir string) (runtime, error) {
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(life, layout.Kube, "containerd", "--log-level=warn", "--config="+filepath.Join(dir, "config.toml"))
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin"}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = logs.Node.Log(ownLog), logs.Node.Log(ownLog), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var exit error
	exited := make(chan struct{})
	go func() {
		// The signal comes when the starting thread ends, so that has to last.
		goruntime.LockOSThread()
		defer goruntime.UnlockOSThread()
		defer close(exited)
		exit = cmd.Run()
	}()
	stop := func() {
		kill()
		<-exited
	}
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	for {
		if c := answering(ctx, filepath.Join(dir, "socket")); c != nil {
			return runtime{Client: c, stop: stop}, nil
		}
		select {
		case <-exited:
			kill()
			return runtime{}, fmt.Errorf("the session's containerd has ended (%v); see: osctl logs %s", exit, ownLog)
		case <-ctx.Done():
			stop()
			return runtime{}, fmt.Errorf("the session's containerd does not answer; see: osctl logs %s", ownLog)
		case <-time.After(startPoll):
		}
	}
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// removeContainer takes away all that containerd has of a session. The lease goes last, as it marks the rest.
func removeContainer(ctx context.Context, c *client.Client, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTime)
	defer cancel()
	container, err := c.LoadContainer(ctx, id)
	if err == nil {
		var task client.Task
		if task, err = container.Task(ctx, nil); err == nil {
			_, err = task.Delete(ctx, client.WithProcessKill)
		}
		if unlessGone(err) == nil {
			err = container.Delete(ctx)
		}
	}
	if unlessGone(err) == nil {
		// The collection that follows takes the container's files, and an image that has no name.
		err = c.LeasesService().Delete(ctx, leases.Lease{ID: id}, leases.SynchronousDelete)
	}
	return unlessGone(err)
}

func removeFolders(id string) error {
	return errors.Join(os.RemoveAll(filepath.Join(dataDir, id)), os.RemoveAll(filepath.Join(runDir, id)))
}

// removeAbandoned removes the folders of a session that has no client, and first what still runs from them.
func removeAbandoned(ctx context.Context, id string) error {
	dir := filepath.Join(runDir, id)
	if tasks, _ := filepath.Glob(filepath.Join(dir, "state/io.containerd.runtime.v2.task/*/*")); len(tasks) > 0 {
		r, err := startRuntime(ctx, dir)
		if err != nil {
			return err
		}
		err = removeContainer(ctx, r.Client, id)
		if r.close(); err != nil {
			return err
		}
	}
	return removeFolders(id)
}
