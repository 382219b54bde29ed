package long

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

// reportingCommands ask every node, and need no more than these words.
var reportingCommands = []string{
	"status", "status -o json", "get services", "logs machined --tail 1", "images list", "backup list",
	"history", "containers", "processes", "mounts", "df", "sockets", "routes", "ls /etc", "graph", "audit", "access list",
}

func TestOneNodeDown(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Etcd: 2})
	c.Osctl("backup", "create", "-n", "cp1")

	// A worker is also looked for through the control plane, and the server is not.
	for _, down := range []string{"w1", "etcd1"} {
		c.Run(t, down, func(t *testing.T, c *harness.Cluster) {
			c.Cut(down)
			for _, line := range reportingCommands {
				if asks(line, down) {
					checkReportsWithout(t, c, down, line)
				}
			}
			c.PowerOn(down)
			c.WaitReady()
		})
	}
}

// asks knows the commands that leave out the nodes of some roles.
func asks(line, node string) bool {
	switch line {
	case "images list", "containers":
		return node == "w1"
	case "backup list":
		return node == "etcd1"
	}
	return true
}

func checkReportsWithout(t *testing.T, c *harness.Cluster, down, line string) {
	start := time.Now()
	out, err := c.TryOsctl(strings.Fields(line)...)
	took := time.Since(start)
	t.Logf("%4.1fs osctl %s", took.Seconds(), line)
	failure, _ := errors.AsType[*harness.CommandError](err)
	exit, _ := errors.AsType[*exec.ExitError](err)
	switch {
	case exit == nil || exit.ExitCode() != 1:
		t.Errorf("osctl %s: want exit code 1; got %v", line, err)
	case !strings.Contains(failure.Stderr+out, down+": "):
		t.Errorf("osctl %s does not name %s: %v", line, down, err)
	case !strings.Contains(out, "cp1"):
		t.Errorf("osctl %s has no result of cp1: %v", line, err)
	case took > 5*time.Second:
		t.Errorf("osctl %s took %s", line, took)
	}
}
