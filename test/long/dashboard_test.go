package long

import (
	"testing"

	"github.com/keelson-os/keelson/test/harness"
	"github.com/keelson-os/keelson/test/terminal"
)

// checkDashboardFigures wants a node that has just joined, and so has used something of everything.
func checkDashboardFigures(t *testing.T, c *harness.Cluster, screen *terminal.Terminal) {
	t.Helper()
	screen.Await(`^\d+% of \d+ CPUs? +[1-9][\d.]*M of [\d.]+[MGT] +read \S+ write \S+ +in [1-9]\S+ out [1-9]\S+$`,
		`^machined +healthy +\d+% +[1-9][\d.]*M`, `database [\d.]+[KM] of [\d.]+[MG], revision [1-9]`, `\d+% of [\d.]+[MGT], \S+ free`)
	writer := c.StartEtcdWriter("dashboard", "etcd1")
	screen.Await(`^[1-9]\d*% of \d+ CPUs? .* write [1-9][\d.]*[KM] `, `^etcd +healthy +[1-9]\d*% `)
	writer.Stop()
	t.Logf("\n%s", screen.Text())
}

func TestDashboard(t *testing.T) {
	c := harness.Create(t, harness.Options{Etcd: 3})
	screen := c.OsctlOnTerminal(140, 40, "dashboard")
	screen.Await(`3 of 3 nodes ready +etcd: 3 of 3 voters healthy`, `^. etcd\d +ready +leader `, `^> etcd1 `, `Log \[machined\] etcd kernel.*\n.*\w`)
	checkDashboardFigures(t, c, screen)

	screen.Type(terminal.Up + terminal.Right)
	screen.Await(`^> etcd3 `, `Log machined \[etcd\] kernel.*\n{"level"`)
	c.Osctl("restart", "etcd", "-n", "etcd3")
	screen.Await(`^etcd +healthy .* 1 restart`, `3 of 3 nodes ready`)

	// A partition closes no connection, as a power cut on real machines does not.
	c.Osctl("cluster", "partition", "etcd3")
	screen.Await(`2 of 3 nodes ready +etcd: 2 of 3 voters healthy`)
	c.Osctl("cluster", "heal")
	screen.Await(`3 of 3 nodes ready +etcd: 3 of 3 voters healthy`)

	c.Cut("etcd3")
	screen.Await(`^> etcd3 +(silent|down) `, `^  etcd1 +ready +\w+ +\d+% `, ` etcd3 +voter +unhealthy`, `\[etcd\] kernel.*\n{"level"`)
	c.Cut("etcd2")
	t.Logf("\n%s", screen.Await(`0 of 3 nodes ready +etcd: no quorum`, `^  etcd1 +waiting .*\d+% .*(quorum|etcd)`, `^  etcd2 +down `))
	c.PowerOn("etcd2", "etcd3")
	screen.Await(`3 of 3 nodes ready +etcd: 3 of 3 voters healthy`, `^> etcd3 +ready +\w+ +\d+% `)

	screen.Type("q")
	if code := screen.Wait(); code != 0 {
		t.Errorf("the exit code is %d", code)
	}
}

// On a machine the figures come from other files than in namespaces.
func TestDashboardOnAMachine(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	screen := c.OsctlOnTerminal(140, 40, "dashboard")
	screen.Await(`1 of 1 node ready`, ` of 1 CPU `, ` DATA +\d+% of `, ` ETCD +\d+% of `, ` STATE +\d+% of `)
	checkDashboardFigures(t, c, screen)
}
