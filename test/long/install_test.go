package long

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/install"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func TestInstall(t *testing.T) {
	for _, tc := range []struct {
		name, flags  string
		controlPlane bool
		disk, driver string
		sectorSize   uint64
	}{
		{"CDToSATA", "--boot iso --disk-bus sata --nic-model e1000e", false, "sda", "e1000e", 512},
		{"USBToNVMe4K", "--boot usb --disk-bus nvme --sector-size 4096", false, "nvme0n1", "virtio_net", 4096},
		{"PXE", "--boot pxe", false, "vda", "virtio_net", 512},
		{"HTTP", "--boot http", false, "vda", "virtio_net", 512},
		{"AllRoles", "--boot iso", true, "vda", "virtio_net", 512},
	} {
		t.Run(tc.name, func(t *testing.T) {
			node, options := "etcd1", harness.Options{QEMU: true, Etcd: 1, Flags: strings.Fields(tc.flags)}
			if tc.controlPlane {
				node, options.Etcd, options.ControlPlanes = "cp1", 0, 1
			}
			c := harness.Create(t, options)
			cluster := c.WaitVoters(node)
			c.Osctl("cluster", "power", node, "button")
			c.Osctl("cluster", "power", node, "on", "--medium", "none")
			c.WaitReady()
			if now := c.WaitVoters(node); now != cluster {
				t.Errorf("the cluster was %s and now is %s", cluster, now)
			}
			disks, links := harness.Get[install.Disk](c, node, "disks"), harness.Get[resources.LinkStatus](c, node, "links")
			if d := disks[tc.disk]; len(disks) != 1 || d.Content != install.Keelson || d.SectorSize != tc.sectorSize || d.Serial != "keelson-1" || links["eth0"].Driver != tc.driver {
				t.Errorf("the node has %+v and %+v", disks, links)
			}
			if tc.controlPlane {
				c.CheckNodes(node)
			}
		})
	}
}

const installee = "etcd1"

func setInstall(c *harness.Cluster, match config.DiskMatch, wipe bool) {
	c.EditNode(installee, func(n *config.Node) { n.Install = config.Install{Disk: match, Wipe: &wipe} })
}

func waitContents(c *harness.Cluster, want map[string]install.Content) {
	c.Eventually("the disks", func() error {
		disks, err := harness.TryGet[install.Disk](c, installee, "disks")
		for name, content := range want {
			if err == nil {
				err = harness.Match("^"+string(content)+"$", string(disks[name].Content))
			}
		}
		return err
	})
}

// TestInstallLosesNothing takes one machine, with a stick and two disks, through
// all that can go wrong. Each step builds on the one before.
func TestInstallLosesNothing(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Blank: true, Flags: []string{"--boot", "usb", "--disks", "2"}})
	c.Patience = 10 * time.Minute
	first := c.Machine(installee).Disk
	second := filepath.Join(filepath.Dir(first), "disk2.qcow2")
	written := func(disk string) string {
		return harness.Tool(t, "qemu-img", "map", "--force-share", "--output=json", disk)
	}
	untouched := written(second)

	c.Run(t, "WrongChoicesWriteNothing", func(t *testing.T, c *harness.Cluster) {
		const list = `(?s).*/dev/sda .*boot medium.*/dev/vda .*"keelson-1".*empty.*/dev/vdb .*empty`
		waitContents(c, map[string]install.Content{"sda": install.Medium, "vda": install.Empty, "vdb": install.Empty})
		c.Refuses(`2 disks are empty`+list, "apply-config")
		for words, match := range map[string]config.DiskMatch{
			"matches no disk": {Serial: "other"}, "matches 2 disks": {Size: "10GiB"}, "/dev/sda is the boot medium": {Path: "/dev/sda"},
		} {
			setInstall(c, match, true)
			c.Refuses(words+list, "apply-config")
		}
		setInstall(c, config.DiskMatch{Serial: "keelson-1"}, false)
		c.Osctl("apply-config", "--dry-run")
		if written(first) != untouched {
			t.Errorf("the disk was written: %s", written(first))
		}
	})
	c.Run(t, "OtherDataNeedsAWipe", func(t *testing.T, c *harness.Cluster) {
		c.Cut(installee)
		harness.Tool(t, "qemu-io", "-c", "write -P 7 1M 4k", first)
		c.PowerOn(installee)
		waitContents(c, map[string]install.Content{"vda": install.OtherData})
		c.Refuses(`/dev/vda has other data.*wipe: true`, "apply-config")
		harness.Tool(t, "qemu-io", "-r", "--force-share", "-c", "read -P 7 1M 4k", first)
		setInstall(c, config.DiskMatch{Serial: "keelson-1"}, true)
	})
	var cluster string
	c.Run(t, "PowerCuts", func(_ *testing.T, c *harness.Cluster) {
		apply := c.Start("apply-config", "--timeout", "20m")
		for _, step := range []string{"writing the root", "writing the EFI partition", "finishing"} {
			c.WaitConsole(installee, len(c.Console(installee)), "installing to /dev/vda: "+step)
			c.Cut(installee)
			c.PowerOn(installee)
		}
		apply.Wait()
		cluster = c.WaitVoters(installee)
	})
	c.Run(t, "MediumStillFirst", func(t *testing.T, c *harness.Cluster) {
		seen := restart(c, "--medium", "first")
		c.WaitConsole(installee, seen, `/dev/vda holds Keelson; booting that`)
		c.Apply()
		if now, console := c.WaitVoters(installee), c.Console(installee)[seen:]; now != cluster || strings.Contains(console, "installing") {
			t.Errorf("the cluster was %s and now is %s, after:\n%s", cluster, now, console)
		}
	})
	c.Run(t, "MenuErasesTheNode", func(t *testing.T, c *harness.Cluster) {
		seen := restart(c)
		// The menu waits for five seconds, and for ever once it has had a key.
		c.Eventually("the menu", func() error {
			c.Press(installee, "home")
			return harness.Match("Erase Keelson", c.Console(installee)[seen:])
		})
		// The entry is the second, and not the last: firmware without Secure
		// Boot keys adds one that enrols them.
		c.Press(installee, "home", "down", "ret")
		waitContents(c, map[string]install.Content{"vda": install.Empty})
		setInstall(c, config.DiskMatch{Serial: "keelson-1"}, false)
		c.Apply()
		if now := c.WaitVoters(installee); now == cluster {
			t.Errorf("the node still has the cluster %s", now)
		}
	})
	if written(second) != untouched {
		t.Errorf("the second disk was written: %s", written(second))
	}
}

// restart returns how much the console had shown before.
func restart(c *harness.Cluster, flags ...string) (seen int) {
	c.Cut(installee)
	seen = len(c.Console(installee))
	c.Osctl(append([]string{"cluster", "power", installee, "on"}, flags...)...)
	return seen
}
