package long

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/test/harness"
)

// keptValue is in the Secret "kept" of testdata/objects.yaml.
const keptValue = "from before the backup"

// remains is all that outlasts a cluster, apart from its bucket.
type remains struct {
	identity, kubeconfig []byte
	credentials          harness.Credentials
	id, objects          string
}

func restoreFromS3(t *testing.T) {
	store := harness.StartS3(t)
	var left remains
	// The cluster and its folder go with this subtest.
	if !t.Run("BackUpAndDestroy", func(t *testing.T) { left = backUpToS3(t, store) }) {
		t.FailNow()
	}

	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes), Blank: true})
	store.Attach(c)
	restore := c.RestoreArgs(store.URL("lab"))
	for i, node := range controlPlanes {
		address := c.SpareAddress(node, byte(i)).String()
		restore = append(restore, "--claim", node+"="+c.ClaimCode(node), "--at", node+"="+address)
		c.Cut(node)
		c.Osctl("cluster", "power", node, "on", "--address", address)
	}
	for _, path := range []string{c.File(), c.SecretsFile(), c.Kubeconfig()} {
		c.Must(os.RemoveAll(path))
	}

	// The key is still the one that was made for the new machines.
	c.Refuses(`not encrypted to your key`, restore...)
	if _, err := os.Stat(c.File()); err == nil {
		t.Fatalf("a refused restore wrote the cluster file")
	}
	c.Must(os.WriteFile(c.IdentityFile(), left.identity, 0o600))
	c.Osctl(restore...)
	checkRestored(t, c, left)
}

func backUpToS3(t *testing.T, store *harness.S3) remains {
	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes), Blank: true})
	store.BackUp(c, "lab")
	c.Apply()
	c.LoadDemo()
	c.CheckWorkload()
	createObjects(t, c)
	left := remains{
		identity: harness.ReadFile(t, c.IdentityFile()), kubeconfig: harness.ReadFile(t, c.Kubeconfig()),
		credentials: c.Credentials(), id: c.ClusterID("cp1"), objects: listObjects(c),
	}
	c.Must(harness.Match(store.URL("lab/"+left.id), c.Osctl("backup", "create")))
	return left
}

// createObjects makes a Secret, a CRD and an object of its kind.
func createObjects(t *testing.T, c *harness.Cluster) {
	c.Kubectl("create", "-f", filepath.Join(harness.Checkout(t), "test", "long", "testdata", "objects.yaml"))
	api := c.API()
	widget := json.RawMessage(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}, "spec": {"teeth": 42}}`)
	c.Eventually("the CRD to be served", func() error {
		return api.Create(c.Context(), "/apis/example.com/v1/namespaces/default/widgets", widget)
	})
}

// listObjects leaves out statuses, which move on by themselves.
func listObjects(c *harness.Cluster) (list string) {
	const fields = `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.metadata.generation} {.spec} {.data}{"\n"}{end}`
	// Each apiserver finds the CRD at its own pace.
	c.Eventually("the objects to be listed", func() (err error) {
		list, err = c.TryKubectl("get", "secrets,configmaps,customresourcedefinitions,widgets,deployments,services,serviceaccounts", "-o", fields)
		return err
	})
	c.Must(harness.Match(`(?s)Secret kept .*Widget one .*"teeth":42.*Deployment demo `, list))
	return list
}

func checkRestored(t *testing.T, c *harness.Cluster, left remains) {
	if id := c.WaitVoters(controlPlanes...); id != left.id {
		t.Errorf("the cluster was %s and now is %s", left.id, id)
	}
	c.WaitSecret("kept", keptValue)
	if now := listObjects(c); now != left.objects {
		t.Errorf("the objects were\n%s\nand now are\n%s", left.objects, now)
	}
	c.CheckAccepted(left.credentials, harness.AllKeys, controlPlanes...)
	server, _ := localnet.KubernetesURL(c.Dir)
	c.Kubectl("get", "nodes", "--kubeconfig", c.WriteFile("old-kubeconfig", left.kubeconfig), "--server", server)

	for _, name := range controlPlanes {
		address := c.Machine(name).Address
		if listed := c.Config().Nodes[name].Address; listed != address {
			t.Errorf("the new cluster file has %s at %s; want %s", name, listed, address)
		}
		c.WaitNode(name, "to have its new address", func(node *corev1.Node) error {
			if ips := harness.InternalIPs(node); !slices.Equal(ips, []string{address}) {
				return fmt.Errorf("it has %v", ips)
			}
			return harness.NodeReady(node)
		})
	}
	// A backup holds no images. Nor does a pod's status prove anything, as it is the backup's.
	c.LoadDemo()
	c.WaitGreeting("client", "demo", 80)

	// The restored cluster has the bucket's credentials too.
	c.Must(harness.Match(`s3://`, c.Osctl("backup", "create")))
}
