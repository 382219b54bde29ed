package long

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/test/harness"
)

const (
	dataPod    = "data"
	readBootID = "cat /proc/sys/kernel/random/boot_id"
)

func TestNodeComesBack(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	c.LoadDemo()
	pod := harness.HostPod(dataPod, "cp1")
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/boot-test", Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	c.Must(c.API().Create(t.Context(), harness.Namespace+"/pods", pod))
	c.CheckWorkload()
	c.WaitPod(dataPod)

	c.Run(t, "Reboot", func(t *testing.T, c *harness.Cluster) {
		checkSurvives(t, c, "reboot", func() { c.Osctl("reboot", "-n", "cp1", "--timeout", c.Patience.String()) })
	})
	c.Run(t, "PowerCut", func(t *testing.T, c *harness.Cluster) {
		checkSurvives(t, c, "power-cut", func() {
			c.Cut("cp1")
			c.PowerOn("cp1")
		})
	})
}

// checkSurvives writes to etcd and to a hostPath, ends the boot, and looks for both in the next.
func checkSurvives(t *testing.T, c *harness.Cluster, name string, endBoot func()) {
	t.Helper()
	cluster := c.ClusterID("cp1")
	boot := c.Exec(dataPod, fmt.Sprintf("echo %[1]s >/data/%[1]s; sync /data/%[1]s /data; %s", name, readBootID))
	c.Kubectl("create", "configmap", name, "--from-literal", "value="+name)
	endBoot()

	c.WaitReady()
	c.WaitExec(dataPod, fmt.Sprintf(`id=$(%s); test "$id" != %s`, readBootID, boot), "")
	if got := c.Exec(dataPod, "cat /data/"+name); got != name {
		t.Errorf("the hostPath holds %q; want %q", got, name)
	}
	if got := c.Kubectl("get", "configmap", name, "-o", "jsonpath={.data.value}"); got != name {
		t.Errorf("the ConfigMap holds %q; want %q", got, name)
	}
	if now := c.ClusterID("cp1"); now != cluster {
		t.Errorf("the cluster was %s and now is %s", cluster, now)
	}
	c.WaitGreeting("client", "demo", 80)
}
