package long

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/volumes"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// TestExtraDisks has an empty second disk, and a third with other data. Each step builds on the one before.
func TestExtraDisks(t *testing.T) {
	const node = installee
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Flags: []string{"--disks", "3"}})
	c.Patience = 5 * time.Minute
	disk := func(name string) string { return filepath.Join(filepath.Dir(c.Machine(node).Disk), name) }
	declare := func(c *harness.Cluster, name, serial string) {
		c.EditNode(node, func(n *config.Node) {
			n.Volumes = map[string]config.Volume{name: {Disk: config.DiskMatch{Serial: serial}}}
		})
	}
	// Each formatting gives the file system another UUID. The partition starts at 1 MiB.
	fileSystem := func() string {
		dump, _, _ := strings.Cut(harness.Tool(t, "qemu-io", "-r", "--force-share", "-c", "read -v 1049704 16", disk("disk2.qcow2")), "\n")
		return dump
	}
	var formatted string

	c.Run(t, "OtherDataIsLeftAlone", func(t *testing.T, c *harness.Cluster) {
		c.Cut(node)
		harness.Tool(t, "qemu-io", "-c", "write -P 7 1M 4k", disk("disk3.qcow2"))
		c.PowerOn(node)
		declare(c, "data", "keelson-1-3")
		c.Refuses(`other data. Only an empty disk`, "apply-config")
		harness.Tool(t, "qemu-io", "-r", "--force-share", "-c", "read -P 7 1M 4k", disk("disk3.qcow2"))
	})
	c.Run(t, "EmptyDiskIsMounted", func(t *testing.T, c *harness.Cluster) {
		empty := fileSystem()
		declare(c, "data", "keelson-1-2")
		c.Must(harness.Match(`(?s)keelson-1-2.*/var/mnt/data`, c.Shell(harness.DocCommands(t, "storage.md", "get mounts"))))
		mount := harness.Get[volumes.Mount](c, node, "mounts")["data"]
		if formatted = fileSystem(); mount.Path != "/var/mnt/data" || mount.Bytes < 9<<30 || formatted == empty {
			t.Errorf("the node has %+v, with the file system %s", mount, formatted)
		}
	})
	c.Run(t, "OutlastsARenameAndAReset", func(t *testing.T, c *harness.Cluster) {
		declare(c, "other", "keelson-1-2")
		c.Refuses(`holds the volume data`, "apply-config")
		declare(c, "data", "keelson-1-2")
		c.Osctl("reset", "--force", "--yes")
		c.Apply()
		if now := fileSystem(); now != formatted {
			t.Errorf("the file system was %s and now is %s", formatted, now)
		}
	})
	c.Run(t, "GoesWhenAResetNamesIt", func(t *testing.T, c *harness.Cluster) {
		c.Shell(harness.DocCommands(t, "storage.md", "--volume"))
		c.Apply()
		if fileSystem() == formatted {
			t.Error("the disk was not formatted again")
		}
	})
	c.Run(t, "EncryptionNeedsATPM", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("reset", "--force", "--yes")
		c.EditNode(node, func(n *config.Node) { n.Encryption = config.EncryptionTPM })
		c.Refuses(`has no TPM`, "apply-config")
	})
}
