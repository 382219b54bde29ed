package boot

import (
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestUpgradeAndFallback(t *testing.T) {
	t.Parallel()
	next, panicking := harness.GoodImage(t, "v0.2.0"), harness.PanickingImage(t)
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	writer := c.StartEtcdWriter("before", "etcd1")
	writer.Stop()

	c.Run(t, "Upgrade", func(t *testing.T, c *harness.Cluster) {
		c.Upgrade(next)
		if c.Config().Image == "" || c.Status("etcd1").ImageDrift {
			t.Errorf("the cluster file has the image %q, and the status is %+v", c.Config().Image, c.Status("etcd1"))
		}
	})
	c.Run(t, "PanicFallsBack", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`Kernel panic`, c.CheckFallsBack("etcd1", panicking, harness.DiedEarly)))
	})
	writer.Verify()
}
