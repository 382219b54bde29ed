package long

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// TestPullThroughProxy pulls from a name that only the proxy knows, whose
// certificate only the extra CA vouches for. The proxy is a pod, on the node's loopback.
func TestPullThroughProxy(t *testing.T) {
	const registry, password = "registry.test", "hunter2@:/%"
	t.Setenv("OSCTL_IDENTITY", "")
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	c.LoadDemo()
	certificate, key := harness.SelfSigned(t, registry)
	proxy := harness.DemoPod("proxy", "cp1")
	proxy.Spec.HostNetwork = true
	proxy.Spec.Containers[0].Image = c.LoadProgram("cp1", "test/long/testdata/proxy")
	proxy.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: password}, {Name: "CERTIFICATE", Value: certificate}, {Name: "KEY", Value: key}}
	c.RunPods(proxy)

	t.Setenv("OSCTL_HOME", c.Home)
	files, err := project.Open(c.File())
	c.Must(err)
	c.Must(files.SetProxyPassword(password))
	c.EditNode("cp1", func(n *config.Node) {
		n.Proxy.URL, n.ExtraCAs = "http://ada@127.0.0.1:3128", []string{certificate}
	})
	c.Apply()

	pulled := harness.DemoPod("pulled", "cp1")
	pulled.Spec.Containers[0].Image = registry + "/pulled:v1"
	c.RunPods(pulled, harness.DemoPod("plain", "cp1"))
	c.WaitExec("plain", "env", "PATH=")
	if env := c.Exec("plain", "env"); strings.Contains(env, "PROXY") {
		t.Errorf("a pod has inherited the proxy:\n%s", env)
	}
	if seen := slices.Compact(strings.Split(strings.TrimSpace(c.Kubectl("logs", "proxy")), "\n")); !slices.Equal(seen, []string{"CONNECT " + registry + ":443 true"}) {
		t.Errorf("the proxy has seen %q", seen)
	}

	shown := c.Osctl("logs", "machined", "-n", "cp1") + c.Osctl("logs", "containerd", "-n", "cp1")
	for kind := range harness.Get[json.RawMessage](c, "cp1", "kinds") {
		shown += c.Osctl("get", kind, "-n", "cp1", "-o", "json")
	}
	if !strings.Contains(shown, "NO_PROXY=") || strings.Contains(shown, "hunter2") {
		t.Errorf("osctl shows the password, or not even the rest of the proxy's settings")
	}
}
