package cluster

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestOldOneNodeBundleGainsNoFollowers(t *testing.T) {
	c := blankEtcd(t, 1)
	alone := c.Bundle("etcd1")
	c.Apply()
	c.Osctl("cluster", "add", "etcd2", "--roles", "etcd")
	c.Osctl("cluster", "add", "etcd3", "--roles", "etcd")
	c.Apply()
	id := c.WaitVoters(threeMembers...)

	c.Osctl("cluster", "wipe", "etcd1", "--bundle-file", alone, "--yes")
	c.WaitReady("etcd1")
	if rival := c.ClusterID("etcd1"); rival == id {
		t.Fatalf("etcd1 should have founded a cluster of its own, but is in %s", id)
	}
	c.Refuses("2 different clusters", "apply-config")
	c.Refuses("2 different clusters", "remove", "etcd3", "--yes")

	c.Osctl("reset", "--force", "--yes", "-n", "etcd1")
	c.Apply()
	if after := c.WaitVoters(threeMembers...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
}

// The founder leads, and is at first the only member.
func TestEtcdRoleMovesToAnotherNode(t *testing.T) {
	c := etcdOnly(t, 1)
	id := c.WaitVoters("etcd1")
	setRole := func(node string, role config.Role) {
		c.EditNode(node, func(n *config.Node) { n.Roles = config.Roles{role} })
	}
	c.Osctl("cluster", "add", "etcd2", "--roles", "etcd")
	setRole("etcd1", config.RoleWorker)
	c.Refuses("last member", "apply-config", "-n", "etcd1")

	setRole("etcd1", config.RoleEtcd)
	c.Apply()
	c.WaitVoters("etcd1", "etcd2")
	setRole("etcd1", config.RoleWorker)
	// A worker is never ready without a control plane, so the command cannot end.
	c.Background("osctl", "apply-config")
	c.WaitWaiting("etcd1", "control-plane role")
	if after := c.WaitVoters("etcd2"); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
	if status := c.Status("etcd1"); !slices.Equal(status.Roles, []string{"worker"}) {
		t.Errorf("etcd1 is %+v; want a worker", status)
	}
}
