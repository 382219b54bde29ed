package long

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// stateKey is what the tests of etcd alone write, to see which state a restore gave.
const stateKey = "/test/state"

// restoreMembers has steps that can each be selected alone.
func restoreMembers(t *testing.T) {
	c := blankMembers(t, len(members))
	c.Apply()
	c.EtcdPut("etcd1", stateKey, "backed up")
	backup := c.Backup("good")

	c.Run(t, "Refused", func(t *testing.T, c *harness.Cluster) { badBackupsAreRefused(t, c, backup) })
	c.Run(t, "FromANodesDisk", func(_ *testing.T, c *harness.Cluster) {
		c.EtcdPut("etcd1", stateKey, "on the disk")
		location := strings.TrimSpace(c.Osctl("backup", "create"))
		c.Must(harness.Match(location, c.Osctl("backup", "list")))
		c.EtcdPut("etcd1", stateKey, "later")
		c.Osctl(c.RestoreArgs(location)...)
		checkState(c, "on the disk", members...)
	})
	c.Run(t, "Killed", func(_ *testing.T, c *harness.Cluster) {
		c.EtcdPut("etcd1", stateKey, "later")
		c.KillAtEachStep(`is restored`, c.RestoreArgs(backup)...)
		checkState(c, "backed up", members...)
	})
	c.Run(t, "KilledFromSurvivor", func(_ *testing.T, c *harness.Cluster) {
		c.EtcdPut("etcd2", stateKey, "survived")
		c.Cut("etcd1", "etcd3")
		waitNoQuorum(c, "etcd2")
		c.KillAtEachStep(`is restored|has a quorum`, c.RestoreArgs("survivor")...)
		checkState(c, "survived", "etcd2")
		c.PowerOn("etcd1", "etcd3")
		checkState(c, "survived", "etcd2", "etcd1", "etcd3")
	})
	c.Run(t, "OntoOtherNodes", func(t *testing.T, c *harness.Cluster) { restoreOntoOtherNodes(t, c, backup) })
}

// checkState waits until the nodes are etcd's only voters, and checks what they have at stateKey.
func checkState(c *harness.Cluster, want string, voters ...string) {
	c.WaitVoters(voters...)
	c.CheckEtcdHas(stateKey, want, voters...)
}

func badBackupsAreRefused(t *testing.T, c *harness.Cluster, good string) {
	whole := harness.ReadFile(t, good)
	flipped := func(at int) []byte {
		altered := slices.Clone(whole)
		altered[at] ^= 1
		return altered
	}
	// Made with the same key, it differs only in whose it is.
	other := harness.Plan(t, harness.Options{Etcd: 1})
	other.Home = c.Home
	other.Osctl(other.CreateArgs()...)
	stranger := harness.Create(t, harness.Options{Etcd: 1})

	c.EtcdPut("etcd1", stateKey, "untouched")
	before := footprint(t, c)
	for _, bad := range []struct{ name, file, words string }{
		{"Halved", c.WriteFile("halved.backup", whole[:len(whole)/2]), `cut short or was altered`},
		{"LastByteMissing", c.WriteFile("short.backup", whole[:len(whole)-1]), `cut short or was altered`},
		{"AlteredInTheMiddle", c.WriteFile("middle.backup", flipped(len(whole)/2)), `cut short or was altered`},
		{"AlteredAtTheEnd", c.WriteFile("end.backup", flipped(len(whole)-1)), `cut short or was altered`},
		{"NoBackup", c.File(), `is not a backup`},
		{"Foreign", other.Backup("foreign"), `of another cluster`},
		{"WrongKey", stranger.Backup("stranger"), `not encrypted to your key`},
	} {
		c.Run(t, bad.name, func(t *testing.T, c *harness.Cluster) {
			c.Refuses(bad.words, "backup", "verify", bad.file)
			c.Refuses(bad.words, c.RestoreArgs(bad.file)...)
			if after := footprint(t, c); after != before {
				t.Errorf("the cluster changed from\n%s\nto\n%s", before, after)
			}
		})
	}
	c.Must(harness.Match(`is whole`, c.Osctl("backup", "verify", good)))
	c.Refuses(`not confirmed|--yes`, "restore", "--from", good)
	c.Must(harness.Match(`nothing was restored`, c.Osctl(c.RestoreArgs("survivor")...)))
	checkState(c, "untouched", members...)
}

// footprint has what even the first step of a restore would change, in the files and on the members.
func footprint(t *testing.T, c *harness.Cluster) string {
	text := fmt.Sprintf("files: %x\n", sha256.Sum256(slices.Concat(harness.ReadFile(t, c.File()), harness.ReadFile(t, c.SecretsFile()))))
	for _, node := range members {
		stored := harness.ReadFile(t, c.OnDisk(node, layout.StateDir, "config.json"))
		text += fmt.Sprintf("%s: config %x, processes %v\n", node, sha256.Sum256(stored), c.PIDs(node))
	}
	return text
}

// restoreOntoOtherNodes gives a backup of three members to two with other names, and so comes last.
func restoreOntoOtherNodes(t *testing.T, c *harness.Cluster, backup string) {
	spares := []string{"new1", "new2"}
	c.Cut(members...)
	nodes := map[string]config.Node{}
	for _, name := range spares {
		c.Osctl("cluster", "add", name, "--roles", "etcd")
		nodes[name] = c.Config().Nodes[name]
	}
	c.Must(errors.Join(os.Remove(c.File()), os.Remove(c.SecretsFile())))

	c.Osctl(c.RestoreArgs(backup, "--files-only")...)
	if listed := c.NodesWhere(config.Roles.Server); !slices.Equal(listed, members) {
		t.Fatalf("the new cluster file lists %v; want %v", listed, members)
	}
	c.Edit(func(file *config.Cluster) { file.Nodes = nodes })
	c.Osctl(c.RestoreArgs(backup)...)
	checkState(c, "backed up", spares...)
}

// furthestSurvivor leaves two of five members, of which the first by name has missed a write.
func furthestSurvivor(t *testing.T) {
	c := blankMembers(t, 5)
	c.Apply()
	c.EtcdPut("etcd1", stateKey, "behind")
	c.Osctl("cluster", "partition", "etcd1")
	waitNoQuorum(c, "etcd1")
	c.WaitReady("etcd2")
	c.EtcdPut("etcd2", stateKey, "ahead")
	c.Cut("etcd3", "etcd4", "etcd5")
	// A member that still took itself for the leader would bring the other up to date.
	waitNoQuorum(c, "etcd2")
	c.Osctl("cluster", "heal")

	restore := c.Start(c.RestoreArgs("survivor")...)
	restore.Wait()
	c.Must(harness.Match(`etcd2 is furthest ahead`, restore.Output()))
	checkState(c, "ahead", "etcd2", "etcd1")
}
