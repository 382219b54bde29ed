package long

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// plantSecrets returns words that only STATE, ETCD and DATA hold, in that order.
func plantSecrets(c *harness.Cluster, node string) []string {
	c.StartEtcdWriter("secret", node).Stop()
	c.Osctl("restart", "machined", "-n", node)
	return []string{`{"version":1,"trust":`, "/test/secret/" + node, "msg=starting version="}
}

// inTheClear returns those of the words that the disk of a machine shows, once it has shut down.
func inTheClear(t *testing.T, c *harness.Cluster, node string, words ...string) []string {
	c.Osctl("cluster", "power", node, "button")
	// The file has, as they are, all the sectors that the machine has written.
	written := harness.ReadFile(t, c.Machine(node).Disk)
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !bytes.Contains(written, []byte(word)) })
}

// TestSecureBootAndEncryption installs one node, and each step builds on the one before.
func TestSecureBootAndEncryption(t *testing.T) {
	const node = installee
	first, next := harness.BuiltRelease(t).Version, harness.GoodImage(t, "v0.2.0")
	foreign := harness.BuildImage(t, harness.Recipe{Name: "foreign", Version: "v0.2.1", Foreign: true})
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Blank: true, Flags: []string{"--boot", "iso", "--secure-boot", "--tpm"}})
	c.Patience = 6 * time.Minute
	leased, static := c.Machine(node).Address, c.SpareAddress(node, 0)
	c.Edit(func(file *config.Cluster) { file.Trust.ImageKeys = []string{foreign.Key} })
	c.EditNode(node, func(n *config.Node) {
		n.Encryption, n.Address = config.EncryptionTPM, static.String()
		n.Links = config.Links{"lan": {Match: config.LinkMatch{Driver: "virtio_net"}, Addresses: onSubnet(static), Gateway: localGateway}}
	})
	c.Apply("--at", node+"="+leased)
	cluster := c.WaitVoters(node)

	c.Run(t, "DiskShowsNoSecret", func(t *testing.T, c *harness.Cluster) {
		for _, boot := range harness.Get[disk.Boot](c, node, "boots") {
			if want := (disk.Boot{SecureBoot: true, Lockdown: "integrity", TPM: true}); boot != want {
				t.Errorf("the node has booted with %+v; want %+v", boot, want)
			}
		}
		const sealed = `{"sealed":{"public":`
		words := append(plantSecrets(c, node), strings.TrimSpace(c.Shell(harness.DocCommands(t, "storage.md", "--print"))), cluster, sealed)
		if found := inTheClear(t, c, node, words...); !slices.Equal(found, []string{sealed}) {
			t.Errorf("the disk shows %q; want only the sealed key", found)
		}
	})
	c.Run(t, "AlteredUKIDoesNotBoot", func(t *testing.T, c *harness.Cluster) {
		path := c.Machine(node).Disk
		original := harness.ReadFile(t, path)
		c.Must(os.WriteFile(path, bytes.ReplaceAll(original, []byte("watchdog_thresh=30"), []byte("watchdog_thresh=31")), 0o600))
		seen := restart(c, "--medium", "none")
		c.WaitConsole(node, seen, `keelson-1-\S+: (Access Denied|Security)`)
		c.Cut(node)
		if console := c.Console(node)[seen:]; strings.Contains(console, "init: ") {
			t.Errorf("it has booted:\n%s", console)
		}
		c.Must(os.WriteFile(path, original, 0o600))
		c.PowerOn(node)
		c.WaitReady()
	})
	c.Run(t, "UnlocksAfterUpgradeAndRollback", func(_ *testing.T, c *harness.Cluster) {
		c.Refuses(`would not boot this image`, c.UpgradeArgs(foreign.File)...)
		c.Upgrade(next)
		c.Osctl(c.RollbackArgs()...)
		c.CheckVersion(first)
	})
	c.Run(t, "RecoveryKeyMendsANewTPM", func(t *testing.T, c *harness.Cluster) {
		c.Cut(node)
		c.Must(os.RemoveAll(filepath.Join(filepath.Dir(c.Machine(node).Disk), "tpm")))
		c.PowerOn(node)
		c.WaitWaiting(node, `locked.*osctl unlock`)
		c.Must(harness.Match(`(?s)TPM was cleared or replaced.*unlocked\n`, c.Shell(harness.DocCommands(t, "storage.md", "get waits"))))
		c.WaitReady()
		restart(c)
		c.WaitReady()
	})
	if now := c.WaitVoters(node); now != cluster {
		t.Errorf("the cluster was %s and now is %s", cluster, now)
	}
	c.Run(t, "OnlyAResetTurnsItOff", func(t *testing.T, c *harness.Cluster) {
		c.EditNode(node, func(n *config.Node) { n.Encryption = config.EncryptionNone })
		c.Refuses(`only on a blank node`, "apply-config")
		c.Osctl("reset", "--force", "--yes", "--no-wait")
		c.Edit(func(file *config.Cluster) { file.Image = "" })
		c.WaitConsole(node, len(c.Console(node)), `claim code`)
		c.Apply("--at", node+"="+leased)
		for name, volume := range harness.Get[resources.VolumeStatus](c, node, "volumes") {
			if volume.Encrypted {
				t.Errorf("%s is still encrypted", name)
			}
		}
		// So their absence above has meant something.
		words := append(plantSecrets(c, node), c.ClusterID(node))
		if found := inTheClear(t, c, node, words...); !slices.Equal(found, words) {
			t.Errorf("a plain disk shows only %q of %q", found, words)
		}
	})
}
