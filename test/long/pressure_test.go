package long

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// TestNodeUnderPressure ends with a full disk, from which the node is not brought back.
func TestNodeUnderPressure(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	c.Run(t, "PowerCutAfterAnImageLoad", func(_ *testing.T, c *harness.Cluster) {
		// What was unpacked and not synced would come back as empty files.
		c.Osctl("images", "load", harness.Artifact(t, "demo-image.tar"))
		c.Cut("cp1")
		c.PowerOn("cp1")
		c.WaitReady()
		c.RunPods(harness.HostPod(hostPod, "cp1"))
	})
	c.Run(t, "PodEatsPIDs", func(t *testing.T, c *harness.Cluster) {
		checkOnlyThePodDies(t, c, "pids", "mkfifo /never; while :; do read x </never & done", `can't fork`)
	})
	// No new pod may follow this one: after an eviction, the kubelet refuses those without requests for five minutes.
	c.Run(t, "PodEatsMemory", func(t *testing.T, c *harness.Cluster) {
		checkOnlyThePodDies(t, c, "memory", "exec tail /dev/zero", `OOMKilled|Evicted`)
	})
	c.Run(t, "DataIsFull", func(_ *testing.T, c *harness.Cluster) {
		// It takes all that there is before it fails, and the kubelet may evict the pod before it answers.
		_, err := c.TryExec(hostPod, "fallocate -l 20G "+harness.HostRoot+"/var/filler")
		t.Logf("filling the disk: %v", err)
		c.WaitWaiting("cp1", `the DATA partition, which is full`)
		c.Kubectl("create", "configmap", "written-while-full")
		c.Osctl("logs", "machined", "--tail", "1")
	})
}

func checkOnlyThePodDies(t *testing.T, c *harness.Cluster, name, script, words string) {
	services := c.PIDs("cp1")
	pod := harness.DemoPod(name, "cp1")
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Containers[0].Command = []string{"sh", "-c", script}
	pod.Spec.Containers[0].TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	api := c.API()
	c.Must(api.Create(t.Context(), harness.Namespace+"/pods", pod))
	c.Eventually("pod "+name+" to fail", func() error {
		if err := api.Get(t.Context(), harness.Namespace+"/pods/"+name, pod); err != nil {
			return err
		}
		return harness.Match(string(corev1.PodFailed), string(pod.Status.Phase))
	})
	c.Must(harness.Match(words, pod.Status.String()))
	c.WaitReady()
	if now := c.PIDs("cp1"); !maps.Equal(now, services) {
		t.Errorf("the services were %v and now are %v", services, now)
	}
}

func TestDiskFaults(t *testing.T) {
	const node = "etcd1"
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	cluster := c.ClusterID(node)
	c.Run(t, "PowerCutsInAnApply", func(t *testing.T, c *harness.Cluster) {
		change := func(value int) *harness.Process {
			c.EditNode(node, func(n *config.Node) { n.Sysctls = map[string]string{"vm.max_map_count": fmt.Sprint(100000 + value)} })
			return c.Start("apply-config")
		}
		start := time.Now()
		change(0).Wait()
		const cuts = 4
		for cut, length := 1, time.Since(start); cut <= cuts; cut++ {
			before, apply := c.Status(node).Generation, change(cut)
			time.Sleep(length * time.Duration(cut) / (cuts + 1))
			c.Cut(node)
			apply.Kill()
			c.PowerOn(node)
			now := c.WaitVoters(node)
			after := c.Status(node).Generation
			t.Logf("cut %d: generation %d to %d", cut, before, after)
			if now != cluster || after < before || after > before+uint64(cut) {
				t.Fatalf("the node went from generation %d of %s to %d of %s", before, cluster, after, now)
			}
		}
	})
	c.Run(t, "DamagedDataIsNotFormatted", func(t *testing.T, c *harness.Cluster) {
		start := uint64(harness.RootB + harness.SlotSize)
		for name, volume := range harness.Get[resources.VolumeStatus](c, node, "volumes") {
			if name != layout.PartitionData {
				start += volume.Bytes
			}
		}
		c.Cut(node)
		head := fmt.Sprintf("-P 7 %d 64k", start)
		harness.Tool(t, "qemu-io", "-c", "write "+head, c.Machine(node).Disk)
		c.PowerOn(node)
		c.WaitWaiting(node, `DATA partition, which is damaged beyond automatic repair.*Nothing was erased`)
		harness.Tool(t, "qemu-io", "-r", "--force-share", "-c", "read "+head, c.Machine(node).Disk)

		c.Osctl("reset", "--force", "--yes")
		c.Apply()
		c.WaitVoters(node)
	})
}
