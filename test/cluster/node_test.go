package cluster

import (
	"fmt"
	"maps"
	"strconv"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/test/harness"
)

// hostPod is the privileged pod of TestSingleNode.
const hostPod = "host"

var allServices = []string{
	resources.Containerd, resources.Kubelet, resources.Proxy, resources.Flannel, resources.Addons,
	resources.Scheduler, resources.ControllerManager, resources.APIServer, resources.Etcd,
}

func TestSingleNode(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	c.CheckNodes("cp1")
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "cp1"))

	c.Run(t, "Workload", func(_ *testing.T, c *harness.Cluster) {
		c.CheckWorkload()
		c.CheckNothingPulled("cp1")
	})
	c.Run(t, "SecretsAreEncrypted", secretsAreEncrypted)
	c.Run(t, "AnonymousIsRefused", anonymousIsRefused)
	c.Run(t, "NodeRestriction", nodeRestriction)
	c.Run(t, "ControlPlaneIsNotRoot", controlPlaneIsNotRoot)
	c.Run(t, "GetHidesSecrets", getHidesSecrets)
	c.Run(t, "SameFileTwice", sameFileTwice)
	c.Run(t, "LabelsAndTaints", labelsAndTaints)
	c.Run(t, "BadFlag", badFlag)
	c.Run(t, "KubeProxyOff", kubeProxyOff)
	c.Run(t, "RestartService", restartService)
	c.Run(t, "KillMachined", killMachined)
	for _, service := range allServices {
		c.Run(t, "Kill/"+service, func(t *testing.T, c *harness.Cluster) { killService(t, c, service) })
	}
	c.Run(t, "BackupAndRestore", backupAndRestore)
}

// podProcesses returns when the first process of each of the workload's pods
// started, which no restart of a container leaves as it was.
func podProcesses(c *harness.Cluster) (started [2]string) {
	for i, pod := range []string{"client", "deployment/demo"} {
		// After a kill, the path of kubectl exec comes back a moment later than the service.
		c.Eventually("kubectl exec in "+pod, func() (err error) {
			started[i], err = c.TryExec(pod, "cut -d' ' -f22 /proc/1/stat")
			return err
		})
	}
	return started
}

// kill sends SIGKILL to a process of the node. The script first makes sure that
// the pod sees the node's processes, and that the ID is the intended program's.
func kill(t *testing.T, c *harness.Cluster, pid int, commandLine string) {
	t.Helper()
	check := fmt.Sprintf(`grep -q '^%s' /proc/1/cmdline; tr '\0' ' ' </proc/%d/cmdline | grep -q '^%s '`, layout.Init, pid, commandLine)
	c.WaitExec(hostPod, check, "")
	if _, err := c.TryExec(hostPod, fmt.Sprintf("%s; kill -9 %d", check, pid)); err != nil {
		// The session runs through several of the victims. The caller waits for a new process.
		t.Logf("kubectl exec did not outlive the kill: %v", err)
	}
}

func checkPodsRanOn(t *testing.T, c *harness.Cluster, before [2]string) {
	t.Helper()
	c.WaitReady()
	c.WaitGreeting("client", "demo", 80)
	if after := podProcesses(c); after != before {
		t.Errorf("the pods had started at the ticks %v, and now at %v", before, after)
	}
}

func killService(t *testing.T, c *harness.Cluster, service string) {
	pods, old := podProcesses(c), c.PIDs("cp1")[service]
	kill(t, c, old, layout.Kube+" "+service)
	c.WaitService("cp1", service, "to come back", func(s resources.Status) bool { return s.PID != old && s.Healthy })
	checkPodsRanOn(t, c, pods)
}

func machinedPID(c *harness.Cluster) int {
	pid, err := strconv.Atoi(c.Exec(hostPod, "pidof machined"))
	c.Must(err)
	return pid
}

func killMachined(t *testing.T, c *harness.Cluster) {
	pods, services, old := podProcesses(c), c.PIDs("cp1"), machinedPID(c)
	kill(t, c, old, layout.Machined)
	c.WaitExec(hostPod, fmt.Sprintf(`pid=$(pidof machined); test "$pid" != %d`, old), "")
	checkPodsRanOn(t, c, pods)
	if adopted := c.PIDs("cp1"); !maps.Equal(adopted, services) {
		t.Errorf("the services were %v and now are %v; want the same processes", services, adopted)
	}
}

func restartService(t *testing.T, c *harness.Cluster) {
	pods, old := podProcesses(c), c.PIDs("cp1")[resources.Kubelet]
	c.Osctl("restart", resources.Kubelet, "-n", "cp1")
	c.WaitService("cp1", resources.Kubelet, "to restart", func(s resources.Status) bool { return s.PID != old && s.Healthy })
	checkPodsRanOn(t, c, pods)
	c.Must(harness.Match(`Started kubelet`, c.Osctl("logs", resources.Kubelet, "-n", "cp1")))
}
