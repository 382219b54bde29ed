package long

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// restoreInPlace has steps that can each be selected alone.
func restoreInPlace(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes), Workers: 1})
	c.LoadDemo()
	c.ServeOn("w1")
	c.Run(t, "EarlierState", earlierState)
	c.Run(t, "TwoOfThreeLost", twoOfThreeLost)
}

func earlierState(t *testing.T, c *harness.Cluster) {
	backup := c.Backup("earlier")
	c.Kubectl("delete", "pod", harness.WebPod("w1"))
	c.RunPods(harness.DemoPod("later", "w1"))
	seen := revisionOf(c, "cp1")

	// The worker misses the restore, so only its watches and its servers can tell it.
	c.Osctl("cluster", "partition", "w1")
	c.EditNode("w1", func(n *config.Node) { n.Address = "" })
	c.Must(harness.Match(`w1 did not answer`, c.Osctl(c.RestoreArgs(backup)...)))
	c.Osctl("cluster", "heal")
	c.EditNode("w1", func(n *config.Node) { n.Address = c.Machine("w1").Address })
	c.WaitVoters(controlPlanes...)

	if now := revisionOf(c, "cp1"); now <= seen+1_000_000 {
		t.Errorf("the revision went from %d to %d; want it far ahead", seen, now)
	}
	if _, err := c.EtcdClient("cp1").Get(c.Deadline(), "/registry", clientv3.WithRev(seen)); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("a read at revision %d from before the restore: got %v; want it compacted", seen, err)
	}
	waitAPI(c)
	watch := fmt.Sprintf("%s/pods?watch=true&timeoutSeconds=10&resourceVersion=%d", harness.Namespace, seen)
	c.Must(harness.Match(`"code":410`, c.Kubectl("get", "--raw", watch)))

	c.WaitExec(harness.WebPod("w1"), "hostname", harness.WebPod("w1"))
	c.Eventually("the kubelet to forget the later pod", func() error {
		pods, err := c.TryKubectl("get", "--raw", "/api/v1/nodes/w1/proxy/runningpods/")
		if strings.Contains(pods, `"name":"later"`) {
			return errors.New("it runs")
		}
		return errors.Join(err, harness.Match(harness.WebPod("w1"), pods))
	})
	c.WaitReady()
}

func revisionOf(c *harness.Cluster, member string) int64 {
	got, err := c.EtcdClient(member).Get(c.Deadline(), "/")
	c.Must(err)
	return got.Header.Revision
}

func twoOfThreeLost(t *testing.T, c *harness.Cluster) {
	id := c.WaitVoters(controlPlanes...)
	writer := c.StartWriter("before-the-loss")
	writer.WaitProgress()
	writer.Verify()
	// The survivor has all that came before a write through it.
	c.EtcdPut("cp3", "/test/loss", "before")
	c.Cut("cp1", "cp2")
	waitNoQuorum(c, "cp3")

	restore := c.Start(c.RestoreArgs("survivor")...)
	restore.Wait()
	c.Must(harness.Match(`cp3 is furthest ahead.* is lost`, restore.Output()))
	c.WaitVoters("cp3")
	c.CheckEtcdHas("/test/loss", "before", "cp3")
	waitAPI(c)
	writer.Verify()
	// A Job takes the controller-manager, the scheduler and the worker's kubelet.
	c.Kubectl("create", "-f", c.WriteFile("job.yaml", []byte(jobOnWorker)))
	c.Kubectl("wait", "job/after-the-loss", "--for", "condition=Complete", "--timeout", c.Patience.String())
	c.EtcdPut("cp3", "/test/loss", "after")

	// Together they are a quorum of the old cluster.
	c.PowerOn("cp1", "cp2")
	if after := c.WaitVoters("cp3", "cp1", "cp2"); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
	c.CheckEtcdHas("/test/loss", "after", controlPlanes...)
	c.WaitReady()
	c.ServeOn("cp1")
	c.CheckCrossNode("cp1", "w1")
}

const jobOnWorker = `apiVersion: batch/v1
kind: Job
metadata: {name: after-the-loss}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      restartPolicy: Never
      containers:
        - {name: main, image: "` + harness.DemoImage + `", command: ["true"]}
`
