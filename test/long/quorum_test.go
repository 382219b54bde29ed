package long

import (
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestFiveControlPlanes(t *testing.T) {
	all := []string{"cp1", "cp2", "cp3", "cp4", "cp5"}
	c := harness.Create(t, harness.Options{ControlPlanes: len(all)})
	c.CheckNodes(all...)
	c.CheckJoinedAsLearners(all...)

	c.Run(t, "SurvivesLosingTwo", func(_ *testing.T, c *harness.Cluster) {
		writer := c.StartWriter("five")
		writer.WaitProgress()
		c.Cut("cp1", "cp2")
		writer.WaitProgress()
		c.PowerOn("cp1", "cp2")
		c.WaitVoters(all...)
		writer.WaitProgress()
		writer.Verify()
	})
	c.Run(t, "DeadOneIsReplaced", func(_ *testing.T, c *harness.Cluster) {
		c.Cut("cp1")
		c.Osctl("remove", "cp1", "--yes")
		c.Osctl("cluster", "add", "cp6", "--roles", "etcd,control-plane,worker")
		c.Apply()
		now := []string{"cp2", "cp3", "cp4", "cp5", "cp6"}
		c.WaitVoters(now...)
		c.CheckNodes(now...)
	})
}
