package long

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func TestAChartBringsThePodNetwork(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Blank: true, Flags: []string{"--cni", "none"}})
	registry := c.ServeRegistry(harness.RegistryOptions{Port: 5000, Username: "ada", Tokens: true})
	c.UseRegistry(registry)
	image := registry.Push("cni/agent:1", cniAgentImage(t, c))
	chart := fstest.MapFS{}
	for _, name := range []string{"cni-chart/Chart.yaml", "cni-chart/templates/agent.yaml"} {
		chart[name] = &fstest.MapFile{Data: harness.ReadFile(t, "testdata/"+name)}
	}
	source := registry.PushChart("charts/cni", "1.0.0", tgzOf(c, chart))
	c.Edit(func(file *config.Cluster) {
		file.Network.KubeProxy = false
		file.Charts = map[string]config.Chart{"cni": {
			Chart: source, Version: "1.0.0", Namespace: "kube-system",
			Values: fmt.Appendf(nil, `{"image": %q, "host": "${keelson.apiserverHost}", "port": "${keelson.apiserverPort}"}`, image),
		}}
	})

	if _, stderr, code := c.OsctlWithInput("wrong", "registry-password", registry.Host); code != 0 {
		t.Fatal(stderr)
	}
	c.Refuses(`The chart cni has failed: .* refuses charts/cni:1.0.0 to the user ada`, "apply-config", "--timeout", c.Patience.String())
	c.WaitNode("cp1", "to lack a pod network", func(node *corev1.Node) error { return harness.Match(`(?i)cni`, harness.ReadyCondition(node).Message) })

	c.UseRegistry(registry)
	c.Apply()
	for _, node := range []string{"cp1", "w1"} {
		c.WaitNode(node, "to be Ready", harness.NodeReady)
		agent := c.Kubectl("get", "pods", "-n", "kube-system", "-l", "app=cni", "--field-selector", "spec.nodeName="+node, "-o", "name")
		c.Eventually("the plugin in /opt/cni/bin of "+node, func() error {
			_, err := c.TryKubectl("exec", "-n", "kube-system", strings.TrimSpace(agent), "--", "test", "-x", "/host/bin/ptp")
			return err
		})
		if running := c.PIDs(node); running[resources.Proxy] != 0 || running[resources.Flannel] != 0 {
			t.Errorf("%s runs %v", node, running)
		}
	}
	c.Must(harness.Match(`inet 10\.42\.`, c.Kubectl("logs", "-n", "kube-system", "cni-check")))
	c.Must(harness.Match(`^deployed$`, c.Kubectl("get", "secrets", "-n", "kube-system", "-l", "name=cni", "-o", "jsonpath={..labels.status}")))
	waitDeployRests(c, "cp1")
}

// cniAgentImage has upstream's ptp plugin, which the node does not come with.
func cniAgentImage(t *testing.T, c *harness.Cluster) v1.Image {
	plugin := c.TempPath("ptp")
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", plugin, "github.com/containernetworking/plugins/plugins/main/ptp")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build ptp: %v\n%s", err, out)
	}
	files := tgzOf(c, fstest.MapFS{
		"ptp":           {Data: harness.ReadFile(t, plugin), Mode: 0o755},
		"cni-installer": {Data: harness.Program(t, "test/long/testdata/cni-installer"), Mode: 0o755},
	})
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil })
	c.Must(err)
	image, err := mutate.AppendLayers(c.DemoVariant("cni"), layer)
	c.Must(err)
	return image
}

func tgzOf(c *harness.Cluster, files fs.FS) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	c.Must(archive.AddFS(files))
	c.Must(archive.Close())
	c.Must(zipped.Close())
	return packed.Bytes()
}

func waitDeployRests(c *harness.Cluster, node string) {
	c.Eventually("kube deploy to end on "+node, func() error {
		if pid := c.PIDs(node)["deploy"]; pid != 0 {
			return fmt.Errorf("it runs as %d", pid)
		}
		return nil
	})
}
