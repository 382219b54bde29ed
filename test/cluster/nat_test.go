package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/test/harness"
)

func TestWorkerBehindNAT(t *testing.T) {
	short(t)
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Flags: []string{"--tunnel", "cluster"}})
	c.Osctl("cluster", "add", "w1", "--roles", "worker", "--nat", "--bundle")
	c.WaitNode("w1", "to be Ready", harness.NodeReady)
	c.WaitReady()

	c.Run(t, "NothingReachesItDirectly", func(t *testing.T, c *harness.Cluster) {
		if address := c.Config().Nodes["w1"].Address; address != "" {
			t.Errorf("the file gives it the address %s", address)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		kubelet := net.JoinHostPort(harness.InternalIPs(c.Node("w1"))[0], "10250")
		if conn, err := c.Dial(ctx, kubelet); err == nil {
			t.Errorf("%s can be reached from the cluster's network, so there is no NAT", kubelet)
			c.Must(conn.Close())
		}
	})
	c.Run(t, "ExecAndLogs", func(_ *testing.T, c *harness.Cluster) {
		c.LoadDemo("-n", "w1")
		pod := harness.DemoPod("remote", "w1")
		pod.Spec.Containers[0].Command = []string{"sh", "-c", "echo behind NAT; exec sleep 1000000"}
		c.RunPods(pod)
		c.Must(harness.Match(`^remote$`, c.Exec("remote", "hostname")))
		c.Must(harness.Match(`behind NAT`, c.Kubectl("logs", "remote")))
	})
	c.Run(t, "NodeProxy", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`kubelet_node_name\{node="w1"\}`, c.Kubectl("get", "--raw", "/api/v1/nodes/w1/proxy/metrics")))
	})
	c.Run(t, "NetworkingPage", func(t *testing.T, c *harness.Cluster) {
		for _, kind := range []string{"balancers", "tunnels"} {
			c.Must(harness.Match(`(?m)^w1 .*cp1`, c.Shell(harness.DocCommands(t, "networking.md", "get "+kind))))
		}
	})
	c.Run(t, "OsctlLogs", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(`default/remote`, c.Osctl("logs", "kubelet", "-n", "w1")))
	})
	c.Run(t, "AdmissionWebhook", admissionWebhook)
}

func admissionWebhook(t *testing.T, c *harness.Cluster) {
	certificate, key := selfSigned(c, "webhook.default.svc")
	pod := harness.DemoPod("webhook", "w1")
	pod.Spec.Containers[0].Image = c.LoadProgram("w1", "test/cluster/testdata/webhook")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "CERTIFICATE", Value: string(certificate)}, {Name: "KEY", Value: string(key)}}
	c.RunPods(pod)
	c.Expose("webhook", 443, 8443)
	c.Must(c.API().Create(t.Context(), "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "names"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "names.example.com",
			ClientConfig: admissionv1.WebhookClientConfig{
				Service:  &admissionv1.ServiceReference{Namespace: "default", Name: "webhook"},
				CABundle: certificate,
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}))

	c.Eventually("the webhook to deny a ConfigMap", func() error {
		out, err := c.TryKubectl("create", "configmap", "denied", "--dry-run=server")
		if err != nil {
			out = err.Error()
		}
		return harness.Match(`the webhook dislikes this name`, out)
	})
	if out := c.Kubectl("create", "configmap", "allowed"); !strings.Contains(out, "created") {
		t.Errorf("kubectl printed %q", out)
	}
}

func selfSigned(c *harness.Cluster, host string) (certificate, key []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	c.Must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{host},
		NotBefore:    time.Now().Add(-time.Hour),
		NotAfter:     time.Now().Add(time.Hour),
	}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	c.Must(err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	c.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
