package harness

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// CheckWorkload does with upstream's kubectl what a new user does first: it runs
// the Deployment "demo" and the pod "client", calls the one from the other by
// its Service's name, and uses exec, logs and port-forward.
func (c *Cluster) CheckWorkload() {
	c.t.Helper()
	const logLine = "the client has started"
	c.Kubectl("create", "deployment", "demo", "--image", DemoImage, "--port", strconv.Itoa(DemoPort))
	c.Kubectl("expose", "deployment", "demo", "--port", "80", "--target-port", strconv.Itoa(DemoPort))
	c.Kubectl("run", "client", "--image", DemoImage, "--command", "--", "sh", "-c", "trap exit TERM; echo "+logLine+"; sleep 1000000 & wait")
	c.Kubectl("rollout", "status", "deployment/demo", "--timeout", c.Patience.String())
	c.WaitPod("client")

	if name := c.Exec("client", "hostname"); name != "client" {
		c.t.Errorf("kubectl exec ran on %q; want the pod client", name)
	}
	c.WaitGreeting("client", "demo.default.svc.cluster.local", 80)
	c.WaitGreeting("client", "demo", 80)
	c.Must(Match(logLine, c.Kubectl("logs", "client")))
	c.checkPortForward()
}

func (c *Cluster) checkPortForward() {
	c.t.Helper()
	output := c.Background("kubectl", "port-forward", "--address", "127.0.0.1", "service/demo", ":80")
	listening := regexp.MustCompile(`Forwarding from (127\.0\.0\.1:\d+) `)
	c.Eventually("kubectl port-forward to listen", func() error { return Match(listening.String(), output()) })

	client := http.Client{Timeout: c.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + listening.FindStringSubmatch(output())[1])
	if err != nil {
		c.t.Fatalf("%v\nkubectl port-forward printed:\n%s", err, output())
		return
	}
	body, err := io.ReadAll(response.Body)
	c.Must(errors.Join(err, response.Body.Close()))
	c.Must(Match(Greeting, string(body)))
}

// CheckNothingPulled checks that no kubelet tried a pull, and that the node has
// no image but those that were built in or loaded.
func (c *Cluster) CheckNothingPulled(node string) {
	c.t.Helper()
	if events := c.Kubectl("get", "events", "--all-namespaces", "--field-selector", "reason=Pulling", "-o", "name"); strings.TrimSpace(events) != "" {
		c.t.Errorf("a kubelet tried to pull:\n%s", events)
	}
	var list struct {
		Images []struct {
			Name string `json:"name"`
		} `json:"images"`
	}
	out := c.Osctl("images", "list", "-n", node, "-o", "json")
	c.Must(json.Unmarshal([]byte(out), &list))
	c.Must(Match(regexp.QuoteMeta(DemoImage), out))
	for _, image := range list.Images {
		// containerd also lists each image under its ID.
		if !strings.HasPrefix(image.Name, "keelson.invalid/") && !strings.HasPrefix(image.Name, "sha256:") {
			c.t.Errorf("%s has the image %s", node, image.Name)
		}
	}
}

// WaitSecret waits until Kubernetes can decrypt a Secret, and finds the value under "key".
func (c *Cluster) WaitSecret(name, want string) {
	c.t.Helper()
	api := c.API()
	var secret corev1.Secret
	// The port in the kubeconfig leads to an apiserver a moment after that is ready.
	c.Eventually("the Secret "+name, func() error { return api.Get(c.t.Context(), Namespace+"/secrets/"+name, &secret) })
	if got := string(secret.Data["key"]); got != want {
		c.t.Errorf("the Secret %s holds %q; want %q", name, got, want)
	}
}
