package boot

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/test/harness"
)

const (
	hostPod    = "host"
	readBootID = "cat /proc/sys/kernel/random/boot_id"
)

func TestKubernetesNode(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	c.CheckNodes("cp1")
	c.LoadDemo()
	pod := harness.HostPod(hostPod, "cp1")
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/boot-test", Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	c.Must(c.API().Create(t.Context(), harness.Namespace+"/pods", pod))

	c.Run(t, "Workload", func(_ *testing.T, c *harness.Cluster) { c.CheckWorkload() })
	c.WaitPod(hostPod)
	c.Run(t, "NothingPulled", func(_ *testing.T, c *harness.Cluster) { c.CheckNothingPulled("cp1") })
	c.Run(t, "RootIsReadOnly", rootIsReadOnly)
	c.Run(t, "RootHasNoInterpreter", rootHasNoInterpreter)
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
	boot := c.Exec(hostPod, fmt.Sprintf("echo %[1]s >/data/%[1]s; sync /data/%[1]s /data; %s", name, readBootID))
	c.Kubectl("create", "configmap", name, "--from-literal", "value="+name)
	endBoot()

	c.WaitReady()
	c.WaitExec(hostPod, fmt.Sprintf(`id=$(%s); test "$id" != %s`, readBootID, boot), "")
	if got := c.Exec(hostPod, "cat /data/"+name); got != name {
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

func rootIsReadOnly(t *testing.T, c *harness.Cluster) {
	for _, file := range []string{"/new", "/usr/bin/new", "/etc/passwd"} {
		if out := c.Exec(hostPod, "touch "+harness.HostRoot+file+" 2>&1 || true"); !strings.Contains(out, "Read-only file system") {
			t.Errorf("touch %s: got %q; want a read-only file system", file, out)
		}
	}
	c.Must(harness.Match(`(?m)^\S+ / erofs ro`, c.Exec(hostPod, "cat /proc/1/mounts")))
}

var interpreter = regexp.MustCompile(`^((a|ba|c|da|fi|k|mk|rba|tc|z)?sh|busybox|toybox|[gmn]?awk|sed|(python|perl|ruby|lua|php|tclsh|node)[0-9.]*)$`)

func rootHasNoInterpreter(t *testing.T, c *harness.Cluster) {
	files := c.Exec(hostPod, "cd "+harness.HostRoot+"; find . -xdev ! -type d")
	if !strings.Contains(files, "./usr/bin/machined") {
		t.Fatalf("this is not the node's root:\n%s", files)
	}
	for file := range strings.SplitSeq(files, "\n") {
		if interpreter.MatchString(path.Base(file)) {
			t.Errorf("the root holds %s", file)
		}
	}
	// Given several files, head puts "==> name <==" before each.
	starts := c.Exec(hostPod, "cd "+harness.HostRoot+"; find . -xdev -type f -perm -100 -exec head -c4 {} +")
	c.Must(harness.Match(`machined <==\n\x7fELF`, starts))
	for _, script := range regexp.MustCompile(`==> (.*) <==\n#!`).FindAllStringSubmatch(starts, -1) {
		t.Errorf("the root holds the script %s", script[1])
	}
}
