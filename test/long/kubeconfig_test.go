package long

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestKubeconfigPlugin(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	waitAPI(c)
	c.Run(t, "Rights", rightsFitTheRole)
	c.Run(t, "RenewalUntilRevoked", renewalUntilRevoked)
}

// withKubeconfig has the person's kubectl use one of their own making.
func withKubeconfig(person *harness.Cluster, flags ...string) *harness.Cluster {
	person.Must(os.WriteFile(person.Kubeconfig(), []byte(person.Osctl(append([]string{"kubeconfig"}, flags...)...)), 0o600))
	return person
}

func rightsFitTheRole(t *testing.T, c *harness.Cluster) {
	look := []string{"list nodes", "list pods", "watch deployments"}
	drain := append([]string{"patch nodes", "delete pods", "create pods --subresource=eviction"}, look...)
	all := append([]string{
		"get secrets", "get configmaps", "create pods", "patch deployments",
		"get pods --subresource=log", "create pods --subresource=exec", "get nodes --subresource=proxy",
	}, drain...)
	for role, allowed := range map[string][]string{"admin": all, "signer": look, "operator": drain, "reader": look} {
		person := withKubeconfig(c.Admit("a-"+role, role))
		c.Must(harness.Match(`Username +a-`+role+`\n`, person.Kubectl("auth", "whoami")))
		for _, action := range all {
			answer, _ := person.TryKubectl(append([]string{"auth", "can-i", "-A"}, strings.Fields(action)...)...)
			want := "no"
			if slices.Contains(allowed, action) {
				want = "yes"
			}
			if strings.TrimSpace(answer) != want {
				t.Errorf("can the %s %s? Got %q, want %s", role, action, answer, want)
			}
		}
		if n := certificatesOf(c, "a-"+role); n != 1 {
			t.Errorf("the %s got %d certificates; want one, kept between runs of kubectl", role, n)
		}
		if role == "operator" {
			person.Kubectl("drain", "cp1", "--ignore-daemonsets", "--dry-run=server")
		}
	}
	c.Admit("nightly", "backup").Refuses(`no rights in Kubernetes`, "kubeconfig")

	// One that stands alone needs neither a key nor a cluster file.
	alone := *c
	alone.Home = c.TempPath("nowhere")
	alone.Kubectl("get", "secrets", "--kubeconfig", c.WriteFile("standalone", []byte(c.Osctl("kubeconfig", "--standalone"))))
}

func certificatesOf(c *harness.Cluster, person string) int {
	return strings.Count(c.Osctl("audit", "--person", person), "KubernetesCredential")
}

func renewalUntilRevoked(_ *testing.T, c *harness.Cluster) {
	rita := withKubeconfig(c.Admit("rita", "reader"), "--lifetime", "15s")
	// One kubectl that keeps running has to renew too.
	waiting := rita.Background("kubectl", "wait", "--for=create", "namespace/awaited", "--timeout", c.Patience.String())
	c.Eventually("two renewals", func() error {
		if n := certificatesOf(c, "rita"); n < 3 {
			return fmt.Errorf("there were %d certificates, and kubectl says: %s", n, waiting())
		}
		return nil
	})
	c.Kubectl("create", "namespace", "awaited")
	c.Eventually("kubectl to see the namespace", func() error { return harness.Match(`condition met`, waiting()) })

	c.Osctl("access", "revoke", "rita")
	c.Eventually("the certificate to run out", func() error {
		_, err := rita.TryKubectl("get", "nodes")
		return harness.Match(`cp1: your key \S+ is not in the node's trust.people`, fmt.Sprint(err))
	})
}
