package long

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/test/harness"
)

// Both machines have every add-on.
func TestSmallMachines(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1, Flags: []string{"--memory", "1GiB"}})
	c.Run(t, "WorkerIn512MiB", func(t *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "add", "w1", "--memory", "512MiB")
		c.Apply()
		c.LoadDemo()
		checkRoomFor(t, c, "w1", 3)
	})
	c.Run(t, "AllRolesAndTwentyPodsIn1GiB", func(t *testing.T, c *harness.Cluster) { checkRoomFor(t, c, "cp1", 20) })
}

// checkRoomFor runs pods on a node, and checks that nothing is killed or evicted to keep them.
func checkRoomFor(t *testing.T, c *harness.Cluster, node string, count int) {
	services := c.PIDs(node)
	var pods []*corev1.Pod
	for i := range count {
		pods = append(pods, harness.DemoPod(fmt.Sprintf("%s-%d", node, i), node))
	}
	c.RunPods(pods...)
	// The kubelet looks for pressure every ten seconds, at figures that may be as old again.
	time.Sleep(30 * time.Second)
	memory := c.Exec(pods[0].Name, "cat /proc/meminfo /proc/vmstat | grep -E '^(Mem|AnonPages|Mapped|Slab|oom_kill)'")
	t.Logf("%s:\n%s", node, memory)
	c.Must(harness.Match(`oom_kill 0$`, memory))
	var last *corev1.Pod
	for _, pod := range pods {
		if last = c.WaitPod(pod.Name); last.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Errorf("%s was restarted", pod.Name)
		}
	}
	c.WaitGreeting(pods[0].Name, last.Status.PodIP, harness.DemoPort)
	if events := c.Kubectl("get", "events", "--all-namespaces", "--field-selector", "reason=EvictionThresholdMet", "-o", "wide"); events != "" {
		t.Errorf("a kubelet ran short:\n%s", events)
	}
	if now := c.PIDs(node); !maps.Equal(now, services) {
		t.Errorf("the services were %v and now are %v", services, now)
	}
}
