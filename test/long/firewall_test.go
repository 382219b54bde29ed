package long

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// listener is a port of a node.
type listener struct{ node, port string }

var guardedPorts = []listener{{"cp1", "2379"}, {"cp1", "2380"}, {"cp1", "10250"}, {"w1", "10250"}}

func (l listener) script(c *harness.Cluster) string {
	return fmt.Sprintf("nc -w 5 %s %s </dev/null", c.Machine(l.node).Address, l.port)
}

// fromOutside dials from the gateway, which is on the nodes' network and no member.
func (l listener) fromOutside(c *harness.Cluster, patience time.Duration) error {
	address := net.JoinHostPort(c.Machine(l.node).Address, l.port)
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	conn, err := c.Dial(ctx, address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestFirewall(t *testing.T) {
	c := twoNodes(t, false)

	c.Run(t, "OutsiderIsBlocked", func(t *testing.T, c *harness.Cluster) {
		for _, open := range []listener{{"cp1", "6443"}, {"cp1", "9345"}, {"w1", "9345"}} {
			c.Must(open.fromOutside(c, c.Patience))
		}
		checkBlocked(t, c)
	})
	c.Run(t, "MembersAndPodsAreNot", func(_ *testing.T, c *harness.Cluster) {
		c.CheckCrossNode("cp1", "w1")
		for _, guarded := range guardedPorts {
			for _, pod := range []string{hostPod, harness.WebPod("cp1"), harness.WebPod("w1")} {
				c.WaitExec(pod, guarded.script(c), "")
			}
		}
	})
	c.Run(t, "NodePortIsOpen", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("expose", "pod", harness.WebPod("w1"), "--name", "outside", "--type", "NodePort", "--port", fmt.Sprint(harness.DemoPort))
		port := c.Kubectl("get", "service", "outside", "-o", "jsonpath={.spec.ports[0].nodePort}")
		for _, node := range []string{"cp1", "w1"} {
			c.Eventually("the NodePort on "+node, func() error { return listener{node, port}.fromOutside(c, time.Second) })
		}
	})
	c.Run(t, "PodBehindNATReachesKubelets", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "add", "w2", "--roles", "worker", "--nat", "--bundle")
		c.WaitNode("w2", "to be Ready", harness.NodeReady)
		c.LoadDemo("-n", "w2")
		c.RunPods(harness.DemoPod("remote", "w2"))
		for _, node := range []string{"cp1", "w1"} {
			c.WaitExec("remote", listener{node, "10250"}.script(c), "")
		}
	})
	c.Run(t, "TheSwitch", func(t *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) { file.Network.Firewall = new(false) })
		c.Apply()
		for _, guarded := range guardedPorts {
			c.Must(guarded.fromOutside(c, c.Patience))
		}
		c.Edit(func(file *config.Cluster) { file.Network.Firewall = nil })
		c.Apply()
		checkBlocked(t, c)
		c.CheckCrossNode("cp1", "w1")
	})
}

func checkBlocked(t *testing.T, c *harness.Cluster) {
	for _, guarded := range guardedPorts {
		if guarded.fromOutside(c, 2*time.Second) == nil {
			t.Errorf("an outsider reaches port %s of %s", guarded.port, guarded.node)
		}
	}
}
