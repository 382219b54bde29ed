package cluster

import (
	"maps"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

var threeMembers = []string{"etcd1", "etcd2", "etcd3"}

func TestSplitRoles(t *testing.T) {
	short(t)
	c := harness.Create(t, harness.Options{Etcd: 3, ControlPlanes: 1, Workers: 1, Blank: true})
	c.EditNode("cp1", func(n *config.Node) { n.Roles = config.Roles{config.RoleControlPlane} })
	c.Apply()

	c.Run(t, "EachRunsOnlyItsPart", eachRunsOnlyItsPart)
	c.Run(t, "Workload", func(t *testing.T, c *harness.Cluster) {
		c.LoadDemo()
		c.CheckWorkload()
		if nodes := c.Kubectl("get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}"); nodes != "w1 w1" {
			t.Errorf("the two pods are on %q; want both on w1", nodes)
		}
	})
	c.Run(t, "ControlPlaneTakesNoPods", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("run", "misplaced", "--image", harness.DemoImage, "--overrides", `{"spec":{"nodeSelector":{"kubernetes.io/hostname":"cp1"}}}`)
		c.Kubectl("wait", "pod/misplaced", "--for", "jsonpath={.status.conditions[0].reason}=Unschedulable", "--timeout", c.Patience.String())
		c.Kubectl("delete", "pod", "misplaced")
	})
	c.Run(t, "ControlPlaneBootsBeforeEtcd", controlPlaneBootsBeforeEtcd)
	c.Run(t, "RemoveWorker", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("delete", "pod", "client")
		c.Osctl("remove", "w1", "--yes")
		c.WaitNode("cp1", "to be Ready", harness.NodeReady)
		c.CheckNodes("cp1")
	})
}

func eachRunsOnlyItsPart(t *testing.T, c *harness.Cluster) {
	c.CheckNodes("cp1", "w1")
	c.WaitVoters(threeMembers...)
	agents := []string{resources.Addons, resources.Containerd, resources.Flannel, resources.Kubelet, resources.Proxy}
	for node, want := range map[string][]string{
		"etcd1": {resources.Etcd},
		"cp1":   append([]string{resources.APIServer, resources.ControllerManager, resources.Scheduler}, agents...),
		"w1":    agents,
	} {
		if node != "etcd1" {
			// A node is ready without it.
			c.WaitService(node, resources.Addons, "to start", func(s resources.Status) bool { return s.Healthy })
		}
		if got := slices.Sorted(maps.Keys(c.PIDs(node))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Errorf("%s runs %v; want %v", node, got, want)
		}
	}
}

func controlPlaneBootsBeforeEtcd(t *testing.T, c *harness.Cluster) {
	c.Cut("cp1")
	c.Cut(threeMembers...)
	checkHeldBack := func() {
		t.Helper()
		c.WaitWaiting("cp1", `etcd`)
		if apiserver := c.Services("cp1")[resources.APIServer]; apiserver.PID != 0 || apiserver.Restarts != 0 {
			t.Fatalf("the apiserver was started without etcd: %+v", apiserver)
		}
	}
	c.PowerOn("cp1")
	checkHeldBack()

	// One member of three accepts connections, and still is no etcd.
	c.PowerOn("etcd1")
	c.WaitService("etcd1", resources.Etcd, "to start", func(s resources.Status) bool { return s.PID != 0 })
	checkHeldBack()

	c.PowerOn("etcd2", "etcd3")
	c.WaitReady()
	if apiserver := c.Services("cp1")[resources.APIServer]; apiserver.Restarts != 0 {
		t.Errorf("the apiserver had to be restarted: %+v", apiserver)
	}
	c.WaitGreeting("client", "demo", 80)
}
