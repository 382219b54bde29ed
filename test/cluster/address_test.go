package cluster

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func setAddress(c *harness.Cluster, node, address string) {
	c.EditNode(node, func(n *config.Node) { n.Address = address })
}

// powerOnAt starts a node with a new address. The edit to the file only lets osctl find it.
func powerOnAt(c *harness.Cluster, node string, address netip.Addr) {
	c.Osctl("cluster", "power", node, "on", "--address", address.String())
	setAddress(c, node, address.String())
}

func TestOneMemberMoves(t *testing.T) {
	c := etcdOnly(t, 3)
	c.WaitVoters(threeMembers...)
	member := c.Members("etcd1")["etcd3"].ID
	c.Cut("etcd3")
	powerOnAt(c, "etcd3", c.SpareAddress("etcd3", 0))
	c.WaitVoters(threeMembers...)
	if now := c.Members("etcd1")["etcd3"].ID; !bytes.Equal(now, member) {
		t.Errorf("etcd3 was member %s and now is %s; want no change of membership", member, now)
	}

	// Booting without etcd1, etcd2 has quorum only if it remembers where etcd3 went.
	c.Cut("etcd1", "etcd2")
	c.PowerOn("etcd2")
	c.WaitReady("etcd2", "etcd3")
}

func TestMostMembersMove(t *testing.T) {
	c := etcdOnly(t, 3)
	id := c.ClusterID("etcd1")
	c.Cut(threeMembers...)
	for i, node := range threeMembers {
		powerOnAt(c, node, c.SpareAddress(node, byte(i)))
	}
	c.Apply()
	if after := c.WaitVoters(threeMembers...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
}

func TestNodeAddressChanges(t *testing.T) {
	short(t)
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	c.LoadDemo()
	c.ServeOn("cp1", "w1")
	moved, extra := c.SpareAddress("w1", 0), c.SpareAddress("w1", 1)

	c.Run(t, "OverAReboot", func(_ *testing.T, c *harness.Cluster) {
		c.Cut("w1")
		c.Osctl("cluster", "power", "w1", "on", "--address", moved.String(), "--extra-address", extra.String()+"/24")
		setAddress(c, "w1", moved.String())
		checkFollows(c, "w1", moved)
	})
	c.Run(t, "NodeSubnetsDecide", func(_ *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) {
			file.Network.NodeSubnets = []netip.Prefix{netip.PrefixFrom(extra, 32), netip.PrefixFrom(moved, 24).Masked()}
		})
		c.Apply()
		checkFollows(c, "w1", extra)
	})
}

// checkFollows checks that the Node and the pod network use the given address.
func checkFollows(c *harness.Cluster, name string, address netip.Addr) {
	c.WaitReady()
	c.WaitNode(name, "to have the address "+address.String(), func(node *corev1.Node) error {
		if ips := harness.InternalIPs(node); !slices.Equal(ips, []string{address.String()}) {
			return fmt.Errorf("it has %v", ips)
		}
		if ip := node.Annotations["flannel.alpha.coreos.com/public-ip"]; ip != address.String() {
			return fmt.Errorf("flannel has %s", ip)
		}
		return nil
	})
	c.CheckCrossNode("cp1", name)
}
