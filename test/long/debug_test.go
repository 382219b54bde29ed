package long

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
	"github.com/keelson-os/keelson/test/terminal"
)

// debugger runs one image on one node.
type debugger struct{ node, image string }

func (d debugger) args(command ...string) []string {
	return append([]string{"debug", "-n", d.node, "--image", d.image, "--"}, command...)
}

func (d debugger) sh(c *harness.Cluster, script string) string {
	return c.Osctl(d.args("sh", "-ec", script)...)
}

// TestDebugOnEtcdNode has each session start a containerd of its own. Its steps can be selected alone.
func TestDebugOnEtcdNode(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{Etcd: 1})
	c.Patience = 90 * time.Second
	d := debugger{"etcd1", harness.Artifact(t, "demo-image.tar")}
	c.Run(t, "Terminal", d.onTerminal)
	c.Run(t, "Pipes", d.withPipes)
	c.Run(t, "Refusals", d.refusals)
	c.Run(t, "NothingIsLeft", d.leavesNothing)
	c.Run(t, "Pull", d.pulls)
	c.Run(t, "Forbidden", d.forbidden)
}

func (d debugger) onTerminal(t *testing.T, c *harness.Cluster) {
	screen := c.OsctlOnTerminal(100, 30, d.args("sh")...)
	screen.Await(`^~ #`)
	screen.Type("echo $(stty size) $TERM $(hostname) $(id -u)" + terminal.Enter)
	screen.Await(`^30 100 xterm-256color ` + d.node + ` 0$`)

	screen.Type(`echo watching; until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo resized` + terminal.Enter)
	screen.Await(`^watching$`)
	screen.Resize(120, 40)
	screen.Await(`^resized$`)

	// Were the local terminal not raw, this would end osctl, and not the command.
	screen.Type("sh -c 'echo sleeping; exec sleep 1000'" + terminal.Enter)
	screen.Await(`^sleeping$`)
	screen.Type(terminal.ControlC)
	screen.Await(`^sleeping\n.*\n~ #$`)
	screen.Type("exit 42" + terminal.Enter)
	if code := screen.Wait(); code != 42 {
		t.Errorf("osctl exited with %d; want the shell's 42:\n%s", code, screen.Text())
	}

	// Wait checks that the terminal is restored, here from under an editor.
	screen = c.OsctlOnTerminal(100, 30, d.args("vi")...)
	screen.Await(`^~$`)
	screen.Signal(syscall.SIGTERM)
	if code := screen.Wait(); code != 1 || !strings.Contains(screen.Text(), "interrupted") {
		t.Errorf("osctl exited with %d:\n%s", code, screen.Text())
	}
}

func (d debugger) withPipes(t *testing.T, c *harness.Cluster) {
	// This is more than all the buffers on the way hold.
	data := make([]byte, 12<<20)
	_, _ = rand.Read(data)
	stdout, stderr, code := c.OsctlWithInput(string(data), d.args("sh", "-c", "cat; echo complaint >&2; exit 3")...)
	if stdout != string(data) || !strings.HasSuffix(stderr, "complaint\n") || code != 3 {
		t.Errorf("got %d of %d bytes, exit code %d, and %q", len(stdout), len(data), code, stderr)
	}
	c.Must(harness.Match(`Debug.*image=\S*demo.*echo complaint`, c.Osctl("audit", "-n", d.node)))
	c.Must(harness.Match(`^/usr/bin/init\nsame network\nLISTEN\nmounted\n$`, d.sh(c, `
		readlink /proc/1/exe
		[ $(readlink /proc/1/ns/net) = $(readlink /proc/self/ns/net) ] && echo same network
		netstat -ltn | grep :9345 | grep -o LISTEN
		test -s /host/system/state/config.json
		mount -t tmpfs none /tmp && echo mounted`)))
}

func (d debugger) refusals(_ *testing.T, c *harness.Cluster) {
	c.Refuses(`cannot run "nosuch".*give another command`, d.args("nosuch")...)
	c.Refuses(`not a usable image archive`, debugger{d.node, c.WriteFile("notes.tar", []byte(strings.Repeat("text ", 500)))}.args()...)
	c.Refuses(`is no image name`, debugger{d.node, "No Name"}.args()...)
	d.awaitTidy(c)
}

// traces returns the processes, mounts, files and cgroups of other sessions that a fresh one finds.
func (d debugger) traces(c *harness.Cluster) string {
	return d.sh(c, `own=$(grep -o 'keelson-debug-[a-z0-9]*' /proc/self/cgroup | head -1)
		{ ps -o args; cat /proc/1/mounts; find /host/run /host/var/lib/keelson /host/sys/fs/cgroup -maxdepth 5 2>/dev/null || true; } > /tmp/seen
		grep -e 'keelson-debug-[a-z0-9]\{10\}' -e '^sleep 7654' /tmp/seen | grep -v $own || true`)
}

func (d debugger) awaitTidy(c *harness.Cluster) {
	c.Eventually("the old sessions to be removed", func() error { return harness.Match(`^$`, d.traces(c)) })
}

func (d debugger) startSleeper(c *harness.Cluster) *harness.Process {
	p := c.Start(d.args("sh", "-c", "trap '' TERM HUP; setsid sleep 7654 & echo asleep; sleep 7654")...)
	c.Eventually("the session to start", func() error { return harness.Match(`asleep`, p.Output()) })
	return p
}

func (d debugger) leavesNothing(_ *testing.T, c *harness.Cluster) {
	p := d.startSleeper(c)
	c.Must(harness.Match(`(?ms)^sleep 7654.*^overlay .*^/host/run/.*^/host/sys/fs/cgroup/`, d.traces(c)))
	p.Kill()
	d.awaitTidy(c)

	p = d.startSleeper(c)
	// It waits for the node to be ready, which a worker without a control plane never is.
	c.Start("restart", "machined", "-n", d.node)
	p.WaitRefusal(`connection was lost`)
	d.awaitTidy(c)

	p = d.startSleeper(c)
	c.Cut(d.node)
	c.PowerOn(d.node)
	p.WaitRefusal(`connection was lost`)
	c.Eventually("the node to be back", func() error { _, err := c.TryOsctl(d.args("true")...); return err })
	d.awaitTidy(c)
	c.Eventually("the sessions' files to go", func() error {
		folders, _ := os.ReadDir(c.OnDisk(d.node, layout.DataDir, "lib/keelson/debug"))
		// A session's root has a mount point for the node's.
		roots, _ := filepath.Glob(c.OnDisk(d.node, layout.DataDir, "lib/containerd/*/snapshots/*/fs/host"))
		if len(folders)+len(roots) > 0 {
			return fmt.Errorf("there are %v and %v", folders, roots)
		}
		return nil
	})
	c.Must(harness.Match(`debug session opened`, c.Osctl("logs", "machined", "-n", d.node, "--boot", "-1")))
}

func (d debugger) pulls(_ *testing.T, c *harness.Cluster) {
	registry := c.ServeRegistry(harness.RegistryOptions{Port: 5000})
	image, ca := registry.PushDemo("tools:v1"), registry.CA
	pulled := debugger{d.node, image}
	c.Refuses(`give its ca under registries`, pulled.args("true")...)
	c.EditNode(d.node, func(n *config.Node) { n.ExtraCAs = []string{ca} })
	c.Apply()
	c.Must(harness.Match(harness.Greeting, pulled.sh(c, "cat /www/index.html")))
	c.Refuses(`has no such image`, debugger{d.node, image + "0"}.args("true")...)
}

func (d debugger) forbidden(_ *testing.T, c *harness.Cluster) {
	p := d.startSleeper(c)
	c.EditNode(d.node, func(n *config.Node) { n.Debug.Enabled = new(false) })
	c.Apply()
	p.WaitRefusal(`forbidden on this node`)
	c.Refuses(`forbidden on this node`, d.args("true")...)
	c.EditNode(d.node, func(n *config.Node) { n.Debug.Enabled = nil })
	c.Apply()
	d.awaitTidy(c)
}
