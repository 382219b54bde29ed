package long

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/image"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

// TestUpgradeBrokenImages has steps that can each be selected alone.
func TestUpgradeBrokenImages(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	writer := c.StartEtcdWriter("before", "etcd1")
	writer.Stop()

	c.Run(t, "KernelPanics", func(t *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`Kernel panic`, c.CheckFallsBack("etcd1", harness.PanickingImage(t), harness.DiedEarly)))
	})
	c.Run(t, "MachinedHangs", func(t *testing.T, c *harness.Cluster) {
		hanging := harness.BuildImage(t, harness.Recipe{Name: "hang", Version: "v0.9.2", Changes: image.Changes{
			Files: map[string][]byte{layout.Machined: harness.Program(t, "test/harness/testdata/hang")},
		}})
		c.SetTrialTimeout(30 * time.Second)
		c.Must(harness.Match(`this machined hangs`, c.CheckFallsBack("etcd1", hanging, `within 30s, and machined hung`)))
		c.Must(harness.Match(`within 30s`, c.Osctl("logs", "init", "--boot", "-1", "-n", "etcd1")))
		c.SetTrialTimeout(c.Patience)
	})
	c.Run(t, "WatchdogResets", watchdogResets)
	c.Run(t, "RootIsAltered", func(t *testing.T, c *harness.Cluster) {
		altered := harness.BuildImage(t, harness.Recipe{Name: "altered", Version: "v0.9.3", Changes: image.Changes{AlterBlocks: []int64{0}}})
		console := c.CheckFallsBack("etcd1", altered, `root has been altered`)
		checkNeverRan(t, console, altered)
	})
	c.Run(t, "GoodSlotIsAlteredLater", goodSlotIsAltered)
	writer.Verify()
}

// watchdogResets freezes init, which leaves only the hardware to end the boot.
func watchdogResets(t *testing.T, c *harness.Cluster) {
	freezing := harness.BuildImage(t, harness.Recipe{Name: "freeze", Version: "v0.9.5", Changes: image.Changes{
		Files: map[string][]byte{layout.Machined: harness.Program(t, "test/harness/testdata/freeze")},
	}})
	// An init that runs on would end the boot itself, and give another reason.
	c.SetTrialTimeout(3 * time.Minute)
	_, after, frozen := strings.Cut(c.CheckFallsBack("etcd1", freezing, harness.DiedEarly), "init is frozen")
	if !frozen {
		t.Fatal("the boot ended before init was frozen")
	}
	if words := regexp.MustCompile(`Kernel panic|init: rebooting`).FindString(after); words != "" {
		t.Errorf("want the watchdog to end the boot, and the console says %q:\n%s", words, after)
	}
	c.SetTrialTimeout(c.Patience)
}

// goodSlotIsAltered overwrites the first block of machined in a slot that has passed its trial.
func goodSlotIsAltered(t *testing.T, c *harness.Cluster) {
	first, next := c.Status("etcd1").Version, harness.GoodImage(t, "v0.2.0")
	c.Upgrade(next)
	if failure := c.Status("etcd1").UpgradeFailure; failure != "" {
		t.Errorf("a good image has passed its trial, and the status still says: %s", failure)
	}
	c.Cut("etcd1")
	offset := harness.RootB + harness.FirstExtent(t, next.Root(t), layout.Machined)
	harness.Tool(t, "qemu-io", "-f", "qcow2", "-c", fmt.Sprintf("write -P 0x5a %d 4096", offset), c.Machine("etcd1").Disk)
	seen := len(c.Console("etcd1"))
	c.PowerOn("etcd1")

	c.WaitReady()
	c.CheckVersion(first)
	checkNeverRan(t, c.Console("etcd1")[seen:], next)
	status := c.Status("etcd1")
	c.Must(harness.Match(regexp.QuoteMeta(next.Version)+`.*altered`, status.UpgradeFailure))
	if !status.ImageDrift {
		t.Errorf("the cluster file names %s, and the status shows no drift: %+v", next.Version, status)
	}
}

func checkNeverRan(t *testing.T, console string, altered harness.Image) {
	t.Helper()
	if harness.Match(harness.Banner+regexp.QuoteMeta(altered.Version), console) == nil {
		t.Errorf("machined ran from an altered root:\n%s", console)
	}
}

func TestUpgradeKubeletNeverReady(t *testing.T) {
	t.Parallel()
	broken := harness.BuildImage(t, harness.Recipe{Name: "nonetwork", Version: "v0.9.4", Changes: harness.Wrap(t, layout.Kube, "test/harness/testdata/nonetwork")})
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	// One command spans the transfer, the whole trial and two boots.
	c.Patience = 30 * time.Minute
	// Long enough for all else to come up, so that the Node is the only reason left.
	// An emulated control plane can take over four minutes, and more on a busy host.
	c.SetTrialTimeout(8 * time.Minute)
	c.CheckFallsBack("cp1", broken, `the Node to become Ready`)
	c.CheckNodes("cp1")
	c.Must(harness.Match(`cni plugin not initialized`, c.Osctl("logs", "kubelet", "--boot", "-1", "-n", "cp1")))
}
