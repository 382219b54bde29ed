package boot

import (
	"regexp"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/test/harness"
)

const gibibyte = 1 << 30

// poweredDown is the kernel's last line when it was asked to switch off, and did not crash.
const poweredDown = `reboot: Power down`

// unclean matches what init says when it has to leave a step of the shutdown out.
var unclean = regexp.MustCompile(`going on|without it|cannot unmount|cannot be killed`)

func TestPowerAndDisk(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	cluster, data := c.ClusterID("etcd1"), dataBytes(c)

	c.Run(t, "DataFillsTheDisk", func(t *testing.T, _ *harness.Cluster) {
		// Of 10 GiB, the other partitions take about 4.
		if data < 5*gibibyte {
			t.Errorf("DATA has %d bytes; want the rest of the disk", data)
		}
	})
	c.Run(t, "Shutdown", func(t *testing.T, c *harness.Cluster) {
		checkPowersOff(t, c, "shutdown", "-n", "etcd1")
	})
	c.Run(t, "DataGrowsWithTheDisk", func(t *testing.T, c *harness.Cluster) {
		harness.Tool(t, "qemu-img", "resize", "-f", "qcow2", c.Machine("etcd1").Disk, "+2G")
		c.PowerOn("etcd1")
		if now := c.WaitVoters("etcd1"); now != cluster {
			t.Errorf("the cluster was %s and now is %s", cluster, now)
		}
		if grown := dataBytes(c); grown < data+3*gibibyte/2 {
			t.Errorf("DATA went from %d to %d bytes; want about 2 GiB more", data, grown)
		}
	})
	c.Run(t, "PowerButton", func(t *testing.T, c *harness.Cluster) {
		checkPowersOff(t, c, "cluster", "power", "etcd1", "button")
	})
}

func dataBytes(c *harness.Cluster) uint64 {
	return harness.Get[resources.VolumeStatus](c, "etcd1", "volumes")[layout.PartitionData].Bytes
}

func checkPowersOff(t *testing.T, c *harness.Cluster, command ...string) {
	t.Helper()
	seen := len(c.Console("etcd1"))
	c.Osctl(command...)
	c.WaitOff("etcd1")
	c.WaitConsole("etcd1", seen, poweredDown)
	if console := c.Console("etcd1")[seen:]; unclean.MatchString(console) {
		t.Errorf("the shutdown was not clean:\n%s", console)
	}
}
