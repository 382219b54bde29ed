package long

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// statefulManifest takes a name and a node.
const statefulManifest = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      nodeSelector: {kubernetes.io/hostname: %[2]s}
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000}
      containers:
        - {name: main, image: "` + harness.DemoImage + `", command: [sleep, "1000000"], volumeMounts: [{name: data, mountPath: /data}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

// stateful is a StatefulSet of one pod, whose volume holds its name.
type stateful struct{ name, volume, folder string }

func runStateful(c *harness.Cluster, name, node string) stateful {
	c.Kubectl("create", "-f", c.WriteFile(name+".yaml", fmt.Appendf(nil, statefulManifest, name, node)))
	c.WaitPod(name + "-0")
	c.Exec(name+"-0", "echo "+name+" >/data/name; sync /data/name /data")
	volume := c.Kubectl("get", "pvc", "data-"+name+"-0", "-o", "jsonpath={.spec.volumeName}")
	return stateful{name, volume, c.Kubectl("get", "pv", volume, "-o", "jsonpath={.spec.local.path}")}
}

func (s stateful) checkData(c *harness.Cluster) {
	c.WaitExec(s.name+"-0", "cat /data/name", "^"+s.name+"$")
}

// release deletes the set, and leaves its claim.
func (s stateful) release(c *harness.Cluster) {
	c.Kubectl("delete", "statefulset", s.name, "--cascade=foreground")
}

func (s stateful) deleteClaim(c *harness.Cluster) { c.Kubectl("delete", "pvc", "data-"+s.name+"-0") }

func (s stateful) waitGone(c *harness.Cluster) {
	waitKubectl(c, `^$`, "get", "pv", s.volume, "--ignore-not-found")
}

func (s stateful) checkFolder(c *harness.Cluster, node string, want bool) {
	above, name, _ := strings.Cut(s.folder, "/pvc-")
	if list := c.Osctl("ls", above, "-n", node); strings.Contains(list, name) != want {
		c.Must(fmt.Errorf("want %s on %s: %t\n%s", s.folder, node, want, list))
	}
}

// waitKubectl waits until kubectl succeeds, with output that matches the regular expression.
func waitKubectl(c *harness.Cluster, words string, args ...string) {
	c.Eventually("kubectl "+strings.Join(args, " "), func() error {
		out, err := c.TryKubectl(args...)
		if err != nil {
			return err
		}
		return harness.Match(words, out)
	})
}

func waitDefaultClass(c *harness.Cluster, want string) {
	waitKubectl(c, "^"+want+"$", "get", "storageclasses", "-o", `jsonpath={.items[?(@.metadata.annotations.storageclass\.kubernetes\.io/is-default-class=="true")].metadata.name}`)
}

func TestLocalVolumes(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	c.LoadDemo()

	c.Run(t, "DataOutlastsARebootAndGoesWithItsClaim", func(_ *testing.T, c *harness.Cluster) {
		db := runStateful(c, "db", "w1")
		c.Must(harness.Match(`^2000$`, c.Exec("db-0", "stat -c %g /data/name")))
		c.Must(harness.Match(`^w1$`, c.Kubectl("get", "pv", db.volume, "-o", "jsonpath={.spec.nodeAffinity..values[*]}")))
		c.Osctl("reboot", "-n", "w1")
		db.checkData(c)
		db.release(c)
		db.checkFolder(c, "w1", true)
		db.deleteClaim(c)
		db.waitGone(c)
		db.checkFolder(c, "w1", false)
	})
	c.Run(t, "WorkersMayNotMakeVolumes", func(t *testing.T, c *harness.Cluster) {
		for _, verb := range []string{"create", "patch", "delete"} {
			if out, _ := c.TryKubectl("auth", "can-i", verb, "persistentvolumes", "--as", "system:node:w1", "--as-group", "system:nodes"); !strings.HasPrefix(out, "no") {
				t.Errorf("may a worker %s them? %s", verb, out)
			}
		}
	})
	c.Run(t, "TheUsersDefaultClassWins", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("create", "-f", c.WriteFile("class.yaml", []byte(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/other,
			metadata: {name: other, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)))
		waitDefaultClass(c, "other")
		c.Kubectl("delete", "storageclass", "other")
		waitDefaultClass(c, "keelson-local")
	})
	c.Run(t, "SwitchedOffItKeepsTheData", func(_ *testing.T, c *harness.Cluster) {
		kept := runStateful(c, "kept", "cp1")
		c.Edit(func(file *config.Cluster) { file.Addons.Storage.Enabled = new(false) })
		c.Apply()
		waitKubectl(c, `^$`, "get", "storageclass/keelson-local", "clusterrole/keelson:storage", "clusterrole/keelson:storage-node", "--ignore-not-found")
		waitKubectl(c, `^$`, "get", "nodes", "-o", `jsonpath={..storage\.keelson/report}`)
		c.Kubectl("delete", "pod", "kept-0")
		kept.checkData(c)
		kept.release(c)
		kept.deleteClaim(c)
		kept.checkFolder(c, "cp1", true)

		c.Edit(func(file *config.Cluster) { file.Addons.Storage.Enabled = nil })
		c.Apply()
		kept.waitGone(c)
		kept.checkFolder(c, "cp1", false)
	})
	c.Run(t, "DeletionWaitsForANodeUntilItIsRemoved", func(_ *testing.T, c *harness.Cluster) {
		late, lost := runStateful(c, "late", "w1"), runStateful(c, "lost", "w1")
		late.release(c)
		lost.release(c)
		deleteWhileOff := func(s stateful) {
			c.Cut("w1")
			s.deleteClaim(c)
			waitKubectl(c, `waiting for w1`, "events", "--for", "pv/"+s.volume)
		}
		deleteWhileOff(late)
		c.PowerOn("w1")
		late.waitGone(c)
		late.checkFolder(c, "w1", false)
		lost.checkFolder(c, "w1", true)

		deleteWhileOff(lost)
		c.Osctl("remove", "w1", "--yes")
		lost.waitGone(c)
	})
}

// TestLocalVolumesOverAnUpgrade has one volume on the node's own disk, and one on an extra disk.
func TestLocalVolumesOverAnUpgrade(t *testing.T) {
	next := harness.GoodImage(t, "v0.2.0")
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1, Flags: []string{"--disks", "2"}})
	c.Patience = 30 * time.Minute
	c.LoadDemo()
	own := runStateful(c, "own", "cp1")

	c.EditNode("cp1", func(n *config.Node) {
		n.Volumes = map[string]config.Volume{"data": {Disk: config.DiskMatch{Serial: "keelson-1-2"}}}
	})
	c.Edit(func(file *config.Cluster) { file.Addons.Storage.Volume = "data" })
	// On a busy host an emulated control plane can outlast the default. This applies the rest too.
	c.SetTrialTimeout(20 * time.Minute)
	waitKubectl(c, `^data$`, "get", "storageclass", "keelson-local", "-o", "jsonpath={.parameters.volume}")
	extra := runStateful(c, "extra", "cp1")
	c.Must(harness.Match(`^/var/lib/\S+ /var/mnt/data/`, own.folder+" "+extra.folder))

	c.Upgrade(next)
	c.CheckVersion(next.Version)
	own.checkData(c)
	extra.checkData(c)
	waitKubectl(c, `^cp1 +\d+m`, "top", "nodes", "--no-headers")
}
