package long

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// lastingPaths are where CNIs and storage drivers keep what they install.
var lastingPaths = []string{"/opt/cni/bin", "/etc/cni/net.d", "/var/lib/kubelet", "/var/lib/longhorn", "/var/lib/rook"}

// driverPod mounts each of the host's paths below /host, as a CNI or a storage driver would.
func driverPod() *corev1.Pod {
	pod := harness.HostPod("driver", "cp1")
	mount := func(path string, kind corev1.HostPathType, propagation corev1.MountPropagationMode) {
		name := "host" + regexp.MustCompile(`[/.]`).ReplaceAllString(path, "-")
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}})
		main := &pod.Spec.Containers[0]
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/host" + path, MountPropagation: &propagation})
	}
	for _, path := range append([]string{"/sys/fs/bpf", "/var/run/cilium", "/var/run/netns", "/run/udev"}, lastingPaths...) {
		mount(path, corev1.HostPathDirectoryOrCreate, corev1.MountPropagationBidirectional)
	}
	for _, path := range []string{"/lib/modules", "/boot", "/etc/selinux", "/var/log/pods", "/sys/fs/cgroup", "/run/lock"} {
		mount(path, corev1.HostPathDirectory, corev1.MountPropagationNone)
	}
	mount("/run/containerd/containerd.sock", corev1.HostPathSocket, corev1.MountPropagationNone)
	mount("/run/xtables.lock", corev1.HostPathFileOrCreate, corev1.MountPropagationNone)
	mount("/etc/machine-id", corev1.HostPathFile, corev1.MountPropagationNone)
	return pod
}

func TestHostInNamespaces(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	// iscsid needs the kernel's first network namespace, so another of the root's programs stands in.
	checkHostForPods(t, c, "findmnt", "/usr/sbin/iscsid, --foreground", "/usr/bin/findmnt, --poll")
}

func TestHostInQEMU(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1, Flags: []string{"--image", buildExtendedImage(t) + ".qcow2"}})
	checkHostForPods(t, c, "iscsid")
	c.Run(t, "NFSVolume", func(_ *testing.T, c *harness.Cluster) {
		c.Exec("driver", enterHost+serveNFS)
		pod := harness.DemoPod("reader", "cp1")
		pod.Spec.Volumes = []corev1.Volume{{Name: "nfs", VolumeSource: corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: "localhost", Path: "/"}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "nfs", MountPath: "/nfs"}}
		c.RunPods(pod)
		c.Must(harness.Match(`^served$`, c.Exec("reader", "cat /nfs/file")))
		// The server is in the other pod, which must not go first.
		c.Kubectl("delete", "pod", "reader")
	})
}

// checkHostForPods takes the name of the daemon that the docs' static pod runs, after the edits.
func checkHostForPods(t *testing.T, c *harness.Cluster, daemon string, edits ...string) {
	c.LoadDemo()
	c.RunPods(driverPod())
	inLasting := "for path in " + strings.Join(lastingPaths, " ") + "; do "

	c.Run(t, "ReadablePaths", func(_ *testing.T, c *harness.Cluster) {
		c.Exec("driver", `set -e; cd /host; grep -q ^CONFIG_BPF_SYSCALL=y boot/config-*; grep -q /rbd.ko: lib/modules/*/modules.dep
			ls var/log/pods/default_driver_*/main/0.log; test -s etc/machine-id; grep -q '/host/sys/fs/bpf bpf' /proc/mounts`)
	})
	c.Run(t, "MountsPropagate", func(_ *testing.T, c *harness.Cluster) {
		c.Exec("driver", `set -e; for path in /var/lib/kubelet /var/lib/longhorn /var/run/cilium; do
			mkdir /host$path/out /host$path/in
			mount -t tmpfs from-pod /host$path/out
			nsenter -t 1 -m -- /usr/bin/findmnt -n $path/out | grep from-pod
			nsenter -t 1 -m -- /usr/bin/mount -t tmpfs from-host $path/in
			grep "^from-host /host$path/in " /proc/mounts
			umount /host$path/out /host$path/in
		done`)
	})
	c.Run(t, "Daemon", func(_ *testing.T, c *harness.Cluster) {
		page := string(harness.ReadFile(t, filepath.Join(harness.Checkout(t), "docs", "ecosystem.md")))
		block := regexp.MustCompile("(?s)```yaml\n(defaults:\n  kernelModules.*?)```").FindStringSubmatch(page)[1]
		var documented struct {
			Defaults config.Node `json:"defaults"`
		}
		c.Must(yaml.UnmarshalStrict([]byte(strings.NewReplacer(append(edits, "busybox:1.37", harness.DemoImage)...).Replace(block)), &documented))
		c.EditNode("cp1", func(n *config.Node) {
			n.KernelModules, n.StaticPods = documented.Defaults.KernelModules, documented.Defaults.StaticPods
		})
		c.Apply()
		c.WaitExec("driver", `set -e; test "$(readlink /proc/$(pidof `+daemon+` | cut -d" " -f1)/ns/mnt)" = "$(readlink /proc/1/ns/mnt)"
			cat /proc/1/root/var/lib/iscsi/initiatorname.iscsi`, `^InitiatorName=iqn.*:cp1$`)
	})
	c.Run(t, "InstalledProgramsOutlastAReboot", func(_ *testing.T, c *harness.Cluster) {
		c.Exec("driver", "set -e; "+inLasting+"cp /bin/busybox /host$path/true; done; touch /host/run/lock/this-boot")
		c.Osctl("reboot", "-n", "cp1", "--timeout", c.Patience.String())
		c.WaitExec("driver", "test ! -e /host/run/lock/this-boot", "")
		c.Exec("driver", "set -e; "+inLasting+"nsenter -t 1 -m -- $path/true; done")
	})
}
