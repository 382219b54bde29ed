package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// footprint is what a change of config, or a restart, would leave different.
type footprint struct {
	generation uint64
	settings   string
	pids       map[string]int
}

func footprintOf(c *harness.Cluster, node string) footprint {
	return footprint{c.Status(node).Generation, c.Osctl("get", "settings", "-n", node, "-o", "json"), c.PIDs(node)}
}

func checkUnchanged(t *testing.T, c *harness.Cluster, node string, before footprint) {
	t.Helper()
	after := footprintOf(c, node)
	if after.generation != before.generation || after.settings != before.settings || !maps.Equal(after.pids, before.pids) {
		t.Errorf("%s changed from\n%+v\nto\n%+v", node, before, after)
	}
	if status := c.Status(node); !status.Ready {
		t.Errorf("%s waits for %q", node, status.WaitingFor)
	}
}

func sameFileTwice(t *testing.T, c *harness.Cluster) {
	before, machined := footprintOf(c, "cp1"), machinedPID(c)
	c.Apply()
	c.Apply()
	checkUnchanged(t, c, "cp1", before)
	if now := machinedPID(c); now != machined {
		t.Errorf("machined was process %d and now is %d", machined, now)
	}
}

func labelsAndTaints(t *testing.T, c *harness.Cluster) {
	// A kubelet may set the first label itself. The rest takes the control plane.
	labels := map[string]string{"zone": "a", "node-restriction.kubernetes.io/tier": "gold", "node-role.kubernetes.io/storage": ""}
	taint := corev1.Taint{Key: "example.com/dedicated", Value: "storage", Effect: corev1.TaintEffectPreferNoSchedule}
	c.Kubectl("label", "node", "cp1", "example.com/by-hand=yes")

	c.EditNode("cp1", func(n *config.Node) {
		n.Labels, n.Taints = labels, map[string]string{taint.Key: "storage:PreferNoSchedule"}
	})
	c.Apply()
	c.WaitNode("cp1", "to get its labels and taints", func(node *corev1.Node) error {
		for key, want := range labels {
			if got, ok := node.Labels[key]; !ok || got != want {
				return fmt.Errorf("its labels are %v", node.Labels)
			}
		}
		if !slices.Contains(node.Spec.Taints, taint) {
			return fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		return nil
	})

	c.EditNode("cp1", func(n *config.Node) { n.Labels, n.Taints = nil, nil })
	c.Apply()
	c.WaitNode("cp1", "to lose them", func(node *corev1.Node) error {
		for key := range labels {
			if _, ok := node.Labels[key]; ok {
				return fmt.Errorf("it has the label %s", key)
			}
		}
		if slices.Contains(node.Spec.Taints, taint) {
			return errors.New("it has the taint")
		}
		return nil
	})
	if c.Node("cp1").Labels["example.com/by-hand"] != "yes" {
		t.Errorf("a label that was set with kubectl is gone")
	}
}

func badFlag(t *testing.T, c *harness.Cluster) {
	pods := podProcesses(c)
	c.EditNode("cp1", func(n *config.Node) { n.Scheduler.Args = map[string]string{"no-such-flag": "1"} })
	c.Refuses(`was undone.*no-such-flag`, "apply-config", "--timeout", c.Patience.String())
	c.Must(harness.Match(`(?s)yes +voter.*was undone.*no-such-flag`, c.Osctl("status")))
	c.Must(harness.Match(`unknown flag: --no-such-flag`, c.Osctl("logs", resources.Scheduler, "-n", "cp1")))

	c.EditNode("cp1", func(n *config.Node) { n.Scheduler.Args = nil })
	c.Apply()
	checkPodsRanOn(t, c, pods)
}

func kubeProxyOff(t *testing.T, c *harness.Cluster) {
	c.Edit(func(file *config.Cluster) { file.Network.KubeProxy = false })
	c.Apply()
	c.WaitService("cp1", resources.Proxy, "to stop", func(s resources.Status) bool { return s.PID == 0 })
	// None of these may fail for want of kube-proxy's config.
	c.Osctl("status", "--wait")
	c.Osctl("validate")
	c.Osctl("kubeconfig")
	c.Osctl("render", "cp1")
	before := footprintOf(c, "cp1")
	c.Apply()
	checkUnchanged(t, c, "cp1", before)

	c.Edit(func(file *config.Cluster) { file.Network.KubeProxy = true })
	c.Apply()
	c.WaitService("cp1", resources.Proxy, "to run again", func(s resources.Status) bool { return s.Healthy })
	c.WaitGreeting("client", "demo", 80)
}

// The settings under net are the only ones that belong to a node's namespaces.
const (
	goodSysctl    = "net.ipv4.tcp_keepalive_time"
	unknownSysctl = "net.ipv4.no_such_setting"
)

func setSysctl(c *harness.Cluster, node, name, value string) {
	c.EditNode(node, func(n *config.Node) { n.Sysctls = map[string]string{name: value} })
}

func TestUnknownSysctl(t *testing.T) {
	c := etcdOnly(t, 1)
	setSysctl(c, "etcd1", unknownSysctl, "1")
	c.Refuses(`was undone.*`+unknownSysctl, "apply-config", "--timeout", c.Patience.String())
	c.WaitReady()

	// Staged settings are not undone. A boot with them ends in a node that says why, and not in a loop.
	c.Apply("--mode", "staged")
	c.Cut("etcd1")
	c.PowerOn("etcd1")
	c.WaitWaiting("etcd1", unknownSysctl)

	setSysctl(c, "etcd1", goodSysctl, "601")
	c.Apply()
	c.Must(harness.Match(goodSysctl+`":"601"`, c.Osctl("get", "sysctls", "-n", "etcd1", "-o", "json")))
}
