package cluster

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/test/harness"
)

// noQuorum matches a refusal to stop or remove a member that the rest cannot spare.
const noQuorum = `would be left with 1 of`

func checkInFile(t *testing.T, c *harness.Cluster, node string, want bool) {
	t.Helper()
	if _, got := c.Config().Nodes[node]; got != want {
		t.Errorf("%s is in the cluster file: %t; want %t", node, got, want)
	}
}

func TestRemoveDownToTheLastMember(t *testing.T) {
	c := etcdOnly(t, 2)
	// The founder leads, so its removal also has to hand that over.
	c.Osctl("remove", "etcd1", "--yes")
	checkInFile(t, c, "etcd1", false)
	c.WaitVoters("etcd2")

	c.Refuses(`last (etcd )?member`, "remove", "etcd2", "--yes")
	checkInFile(t, c, "etcd2", true)
	c.WaitVoters("etcd2")
}

func TestRemoveTwiceOrNeverThere(t *testing.T) {
	c := etcdOnly(t, 3)
	c.Osctl("cluster", "add", "never-joined", "--roles", "etcd")
	for _, node := range []string{"never-joined", "etcd3", "etcd3", "never-listed"} {
		c.Osctl("remove", node, "--yes")
		checkInFile(t, c, node, false)
	}
	c.WaitVoters("etcd1", "etcd2")
}

func TestRemovedNodeComesBack(t *testing.T) {
	c := blankEtcd(t, 3)
	bundle := c.Bundle("etcd3")
	c.Apply()
	// Off, it cannot be reset, and so keeps its config and data.
	c.Cut("etcd3")
	c.Osctl("remove", "etcd3", "--yes")
	c.WaitVoters("etcd1", "etcd2")

	for _, comeBack := range [][]string{
		{"cluster", "power", "etcd3", "on"},
		{"cluster", "wipe", "etcd3", "--bundle-file", bundle, "--yes"},
	} {
		seen := len(c.Console("etcd3"))
		c.Osctl(comeBack...)
		c.WaitConsole("etcd3", seen, `was removed`)
		c.WaitVoters("etcd1", "etcd2")
		c.Cut("etcd3")
	}
}

func TestQuorumIsGuarded(t *testing.T) {
	c := etcdOnly(t, 3)
	c.Cut("etcd3")
	c.WaitReady("etcd1", "etcd2")
	etcd := c.PIDs("etcd2")[resources.Etcd]

	for name, args := range map[string][]string{
		"Reboot":      {"reboot", "-n", "etcd2"},
		"Shutdown":    {"shutdown", "-n", "etcd2"},
		"RestartEtcd": {"restart", "etcd", "-n", "etcd2"},
		"Remove":      {"remove", "etcd2", "--yes"},
		"Reset":       {"reset", "-n", "etcd2", "--yes"},
	} {
		c.Run(t, name, func(t *testing.T, c *harness.Cluster) {
			c.Refuses(noQuorum, args...)
			checkInFile(t, c, "etcd2", true)
			if now := c.PIDs("etcd2")[resources.Etcd]; now != etcd {
				t.Errorf("etcd was process %d and now is %d", etcd, now)
			}
		})
	}

	c.Run(t, "DeadMemberIsReplaced", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("remove", "etcd3", "--yes")
		c.Osctl("cluster", "add", "etcd4", "--roles", "etcd")
		c.Apply()
		c.WaitVoters("etcd1", "etcd2", "etcd4")
	})
	c.Run(t, "RebootsTakeTurns", func(_ *testing.T, c *harness.Cluster) {
		// Each needs the disruption key that the one before it held.
		for _, node := range []string{"etcd2", "etcd1", "etcd4"} {
			c.Osctl("reboot", "-n", node)
			c.WaitVoters("etcd1", "etcd2", "etcd4")
		}
	})
}

func TestReset(t *testing.T) {
	c := etcdOnly(t, 3)
	id := c.ClusterID("etcd1")
	c.Osctl("reset", "-n", "etcd3", "--yes")
	checkInFile(t, c, "etcd3", true)
	c.WaitVoters("etcd1", "etcd2")
	checkBlank(t, c, "etcd3")

	c.Apply()
	if after := c.WaitVoters(threeMembers...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
}

func checkBlank(t *testing.T, c *harness.Cluster, node string) {
	t.Helper()
	if status := c.Status(node); status.Generation != 0 || !strings.Contains(status.WaitingFor, "blank") {
		t.Fatalf("%s is not blank: %+v", node, status)
	}
}
