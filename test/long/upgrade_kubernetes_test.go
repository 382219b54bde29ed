package long

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/image"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	budget  = "keep-one"
	varFile = harness.HostRoot + "/var/lib/upgrade-test"
)

// TestUpgradeKubernetes takes a control plane and a worker to the next version
// and back. Each step builds on the one before.
func TestUpgradeKubernetes(t *testing.T) {
	next := harness.BuildImage(t, harness.Recipe{Name: "foreign", Version: "v0.2.1", Foreign: true})
	// Another build of the first version. The very same one is still in the idle slot, and would not be sent.
	first := harness.BuildImage(t, harness.Recipe{
		Name: "rebuilt", Version: harness.BuiltRelease(t).Version,
		Changes: image.Changes{Files: map[string][]byte{"/usr/share/keelson/rebuilt": {1}}},
	})
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1, Workers: 1})
	// The way back is one command, with two transfers and two boots.
	c.Patience = 30 * time.Minute
	reference := startRegistry(t) + "/keelson:" + next.Version
	c.Osctl("image", "push", next.File, reference)
	checkIntact := populate(c)

	c.Run(t, "ForeignBuilderIsRefused", func(_ *testing.T, c *harness.Cluster) {
		c.Refuses(`(?s)`+regexp.QuoteMeta(next.Key)+`.*trust\.imageKeys`, c.UpgradeArgs(reference)...)
		checkUntouched(c, first.Version, "cp1", "w1")
		checkCordons(c, false, false)
	})
	// The next version does not know the builder of the first either.
	c.Edit(func(file *config.Cluster) { file.Trust.ImageKeys = []string{next.Key, first.Key} })
	// On a busy host an emulated control plane can outlast the default. This applies the keys too.
	c.SetTrialTimeout(20 * time.Minute)
	c.Kubectl("cordon", "w1")

	c.Run(t, "KilledHalfway", func(t *testing.T, c *harness.Cluster) {
		steps := c.FollowSteps("cp1")
		rollout := c.Start(c.UpgradeArgs(reference)...)
		steps.Await(rollout, harness.StepWriteRoot)
		c.Refuses(`(?i)another rollout`, c.UpgradeArgs(reference)...)
		steps.Await(rollout, harness.StepReboot)
		rollout.Kill()

		// The node passes its trial with no one watching.
		var status harness.NodeStatus
		c.Eventually("the verdict on "+next.Version, func() (err error) {
			status, err = c.TryStatus("cp1")
			if passed := status.Version == next.Version && status.Ready; err == nil && !passed && status.UpgradeFailure == "" {
				err = fmt.Errorf("cp1 is %+v", status)
			}
			return err
		})
		if status.OnTrial || status.UpgradeFailure != "" {
			t.Fatalf("want cp1 past its trial: %+v", status)
		}
		checkUntouched(c, first.Version, "w1")
		checkCordons(c, true, true)
		if left := c.Kubectl("get", "pod", "host-cp1", "--ignore-not-found", "-o", "name"); left != "" {
			t.Errorf("the drain left %s", left)
		}
	})
	c.Run(t, "DisruptionBudgetBlocks", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("create", "poddisruptionbudget", budget, "--selector", "app=demo", "--min-available", "1")
		c.Kubectl("wait", "poddisruptionbudget/"+budget, "--for", "jsonpath={.status.currentHealthy}=1", "--timeout", c.Patience.String())
		blocks := `PodDisruptionBudget \S*` + budget
		c.Refuses(blocks, c.UpgradeArgs(reference, "--drain-timeout", "15s")...)
		c.Refuses(blocks, c.UpgradeArgs(reference, "--dry-run")...)
		checkUntouched(c, first.Version, "w1")
		c.Must(harness.Match(`^Running$`, c.Kubectl("get", "pods", "-l", "app=demo", "-o", "jsonpath={.items[*].status.phase}{.items[*].metadata.deletionTimestamp}")))
		c.Kubectl("delete", "poddisruptionbudget", budget)
	})
	c.Run(t, "GoesOnFromARegistry", func(t *testing.T, c *harness.Cluster) {
		steps := c.FollowSteps("cp1", "w1")
		c.Osctl(c.UpgradeArgs(reference)...)
		c.CheckVersion(next.Version)
		if again := steps.Seen(harness.StepWriteRoot, harness.StepReboot); len(again) != 1 || again[0].Node != "w1" {
			t.Errorf("want nothing left to do but the reboot of w1: %v", again)
		}
		if recorded := c.Config().Image; recorded != reference {
			t.Errorf("the cluster file has the image %q; want %q", recorded, reference)
		}
		// The killed rollout cordoned cp1, and a person w1.
		checkCordons(c, false, true)
		c.Kubectl("uncordon", "w1")
		checkIntact(c)
	})
	c.Run(t, "BackFromAFile", func(t *testing.T, c *harness.Cluster) {
		steps := c.FollowSteps("cp1", "w1")
		c.Upgrade(first)
		// A kubelet may not be newer than its apiserver, so on the way back workers go first.
		checkOneAtATime(t, steps, "cp1", 2)
		checkCordons(c, false, false)
		checkIntact(c)
	})
}

// startRegistry serves an empty registry on the loopback, and returns its host and port.
func startRegistry(t *testing.T) string {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir()))))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// populate gives the cluster a Secret, a file in each node's /var, and on w1 a
// Deployment. It returns a check that all are still there.
func populate(c *harness.Cluster) (checkIntact func(*harness.Cluster)) {
	c.LoadDemo()
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "value=kept")
	c.Kubectl("create", "-f", c.WriteFile("demo.yaml", []byte(demoManifest)))
	onEachNode(c, func(pod, node string) { c.Exec(pod, "echo "+node+" >"+varFile) })
	c.Kubectl("rollout", "status", "deployment/demo", "--timeout", c.Patience.String())

	identities := func(c *harness.Cluster) string {
		return c.Kubectl("get", "node/cp1", "node/w1", "deployment/demo", "secret/kept", "-o", "jsonpath={range .items[*]}{.metadata.uid} {.data.value};{end}")
	}
	before := identities(c)
	return func(c *harness.Cluster) {
		c.CheckNodes("cp1", "w1")
		c.Must(harness.Match("^"+regexp.QuoteMeta(before)+"$", identities(c)))
		onEachNode(c, func(pod, node string) { c.Must(harness.Match("^"+node+"$", c.Exec(pod, "cat "+varFile))) })
		c.Kubectl("rollout", "status", "deployment/demo", "--timeout", c.Patience.String())
	}
}

const demoManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: demo}
spec:
  selector: {matchLabels: {app: demo}}
  template:
    metadata: {labels: {app: demo}}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: "` + harness.DemoImage + `"}]
`

// onEachNode lends use a host pod on each node. It is for the next drain to evict them, or the next call fails.
func onEachNode(c *harness.Cluster, use func(pod, node string)) {
	pods := []*corev1.Pod{harness.HostPod("host-cp1", "cp1"), harness.HostPod("host-w1", "w1")}
	c.RunPods(pods...)
	for _, pod := range pods {
		use(pod.Name, pod.Spec.NodeName)
	}
}

// checkUntouched checks that nodes run a version, and have tried no other.
func checkUntouched(c *harness.Cluster, version string, nodes ...string) {
	for _, node := range nodes {
		c.WaitReady(node)
		if status := c.Status(node); status.Version != version || status.OnTrial || status.UpgradeFailure != "" {
			c.Must(fmt.Errorf("want %s still at %s: %+v", node, version, status))
		}
	}
}

func checkCordons(c *harness.Cluster, cp1, w1 bool) {
	for node, want := range map[string]bool{"cp1": cp1, "w1": w1} {
		if got := c.Node(node).Spec.Unschedulable; got != want {
			c.Must(fmt.Errorf("%s is cordoned: %t; want %t", node, got, want))
		}
	}
}
