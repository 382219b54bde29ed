package cluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/test/harness"
)

func secretsAreEncrypted(t *testing.T, c *harness.Cluster) {
	// The ConfigMap shows that the search finds what etcd holds in the clear.
	c.Kubectl("create", "secret", "generic", "hidden", "--from-literal", "key=marker-of-the-secret")
	c.Kubectl("create", "configmap", "plain", "--from-literal", "key=marker-of-the-configmap")
	found := c.Exec(hostPod, "find "+harness.HostRoot+layout.EtcdDir+"/ -type f -exec strings {} + | grep -oE 'marker-of-the-(secret|configmap)|k8s:enc:' | sort -u")
	if want := "k8s:enc:\nmarker-of-the-configmap"; found != want {
		t.Errorf("etcd's files hold\n%s\nwant\n%s", found, want)
	}
}

func anonymousIsRefused(t *testing.T, c *harness.Cluster) {
	address := c.Machine("cp1").Address
	// Past the firewall, the kubelet still has to refuse.
	conn, err := c.MemberDialer("cp1", "10250")(t.Context())
	c.Must(err)
	c.Must(conn.Close())
	for _, test := range []struct{ port, path string }{
		{"10250", "/pods"},
		{"10250", "/metrics"},
		{"6443", "/version"},
		{"6443", "/api/v1/secrets"},
	} {
		err := c.Anonymous(net.JoinHostPort(address, test.port)).Get(t.Context(), test.path, nil)
		if answer, ok := errors.AsType[*harness.StatusError](err); !ok || answer.Code != http.StatusUnauthorized {
			t.Errorf("anonymous GET of %s on port %s: got %v; want HTTP 401", test.path, test.port, err)
		}
	}
	if conn, err := c.Dial(t.Context(), net.JoinHostPort(address, "10255")); err == nil {
		t.Errorf("the kubelet's read-only port is open")
		c.Must(conn.Close())
	}
	// Without this flag, the apiserver takes any certificate from a kubelet.
	args := harness.Get[resources.Spec](c, "cp1", "servicespecs")[resources.APIServer].Args
	c.Must(harness.Match(`--kubelet-certificate-authority=\S`, strings.Join(args, "\n")))
}

func nodeRestriction(t *testing.T, c *harness.Cluster) {
	asNode := []string{"--as", "system:node:cp1", "--as-group", "system:nodes"}
	c.Kubectl("create", "secret", "generic", "unused")
	c.Kubectl(slices.Concat(asNode, []string{"label", "node", "cp1", "--dry-run=server", "example.com/own=yes"})...)
	for _, args := range [][]string{
		{"label", "node", "cp1", "--dry-run=server", "node-restriction.kubernetes.io/trusted=yes"},
		{"get", "secret", "unused"},
	} {
		if _, err := c.TryKubectl(slices.Concat(asNode, args)...); err == nil || !strings.Contains(err.Error(), "Forbidden") {
			t.Errorf("kubectl %v as the node: got %v; want it forbidden", args, err)
		}
	}
}

func controlPlaneIsNotRoot(t *testing.T, c *harness.Cluster) {
	pids := c.PIDs("cp1")
	for _, service := range []string{resources.Etcd, resources.APIServer, resources.ControllerManager, resources.Scheduler} {
		ids := c.Exec(hostPod, fmt.Sprintf("grep -E '^(Uid|Gid):' /proc/%d/status", pids[service]))
		if slices.Contains(strings.Fields(ids), "0") {
			t.Errorf("%s runs with root's ID:\n%s", service, ids)
		}
	}
}

func getHidesSecrets(t *testing.T, c *harness.Cluster) {
	bundle := readBundle(c, c.Bundle("cp1"))
	secrets, err := document.Peek[document.Secrets](bundle.Secrets)
	c.Must(err)
	forbidden := map[string]string{
		"a key in PEM":       "PRIVATE KEY",
		"the API key":        base64.StdEncoding.EncodeToString(secrets.APIKey),
		"the encryption key": base64.StdEncoding.EncodeToString(secrets.ControlPlane.EncryptionKeys[0].Key),
	}
	for kind := range harness.Get[json.RawMessage](c, "cp1", "kinds") {
		out := c.Osctl("get", kind, "-n", "cp1", "-o", "json")
		for what, text := range forbidden {
			if strings.Contains(out, text) {
				t.Errorf("osctl get %s shows %s", kind, what)
			}
		}
	}
	for _, kind := range []string{resources.Config.Name, resources.Identity.Name} {
		specs := harness.Get[json.RawMessage](c, "cp1", kind)
		if len(specs) == 0 {
			t.Errorf("osctl get %s lists nothing", kind)
		}
		for id, spec := range specs {
			if len(spec) > 0 && string(spec) != "null" {
				t.Errorf("osctl get %s shows the content of %s", kind, id)
			}
		}
	}
}
