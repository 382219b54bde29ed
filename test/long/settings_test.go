package long

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// settingsTrial asks a cluster whether each setting is in force.
type settingsTrial struct {
	issuer *harness.Issuer
	// objects counts those made so far, as each question makes a new one.
	objects int
}

// TestSettingsComeAndGo sees every setting in force, and then gone, in one boot.
func TestSettingsComeAndGo(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	c.LoadDemo()
	trial := &settingsTrial{issuer: c.ServeIssuer()}
	c.Must(c.API().Create(t.Context(), "/apis/node.k8s.io/v1/runtimeclasses", &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "apart"}, Handler: "apart"}))
	c.Kubectl("create", "clusterrolebinding", "ops", "--clusterrole=view", "--group=oidc:ops")
	c.RunPods(harness.HostPod("bystander", "cp1"))
	plain := c.Config().Nodes["cp1"]
	file, err := config.Load("testdata/settings.yaml")
	c.Must(err)
	file.Defaults.APIServer.OIDC = []config.OIDCIssuer{{
		Issuer: trial.issuer.URL, CA: trial.issuer.CA, Audiences: []string{"kubernetes"}, UsernameClaim: "email", GroupsClaim: "groups",
	}, {
		// One that is down holds nothing up.
		Issuer: "https://127.0.0.1:1", Audiences: []string{"kubernetes"},
	}}
	set := func(c *harness.Cluster, n config.Node) { c.EditNode("cp1", func(own *config.Node) { *own = n }) }

	c.Run(t, "InForce", func(t *testing.T, c *harness.Cluster) {
		set(c, config.Merge(file.Defaults, plain))
		c.Apply()
		trial.check(t, c, true)
	})
	c.Run(t, "NamesAndPodsRestartNothing", func(t *testing.T, c *harness.Cluster) {
		before := c.PIDs("cp1")
		c.EditNode("cp1", func(n *config.Node) { n.APIServer.CertificateNames, n.StaticPods = nil, nil })
		c.Apply()
		trial.await(c, "certificate names", false)
		trial.await(c, "static pod", false)
		if after := c.PIDs("cp1"); !maps.Equal(before, after) {
			t.Errorf("the services were %v, and now are %v", before, after)
		}
	})
	c.Run(t, "Undone", func(t *testing.T, c *harness.Cluster) {
		orphan := harness.DemoPod("orphan", "cp1")
		orphan.Spec.RuntimeClassName = new("apart")
		c.RunPods(orphan)
		set(c, plain)
		c.Apply()
		// A pod can still be ended once its runtime is gone from the config.
		c.Kubectl("delete", "pod", orphan.Name, "--timeout=90s")
		trial.check(t, c, false)
		if restarts := c.WaitPod("bystander").Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("a pod was restarted %d times", restarts)
		}
	})
	c.Run(t, "TheNodeSaysWhatItCannotDo", func(_ *testing.T, c *harness.Cluster) {
		for words, bad := range map[string]config.Node{
			`static pod bad cannot run: .*restartPolicy`: {StaticPods: map[string]json.RawMessage{
				"bad": []byte(`{"spec": {"restartPolicy": "Perhaps", "containers": [{"name": "a", "image": "b"}]}}`),
			}},
			`runtime vm needs containerd-shim-kata-v2`:                             {Containerd: config.Containerd{Runtimes: map[string]config.Runtime{"vm": {Type: "io.containerd.kata.v2"}}}},
			`scheduler does not start with the configured settings: .*parallelism`: {Scheduler: config.Scheduler{Config: []byte(`{"parallelism": -1}`)}},
		} {
			set(c, config.Merge(bad, plain))
			c.Refuses(words, "apply-config", "--timeout", c.Patience.String())
			set(c, plain)
			c.Apply()
		}
	})
}

// questions fail if they can tell neither way.
func (s *settingsTrial) questions() map[string]func(*harness.Cluster) (bool, error) {
	return map[string]func(*harness.Cluster) (bool, error){
		"OIDC": s.logsIn, "audit": s.audits, "certificate names": s.hasNames, "a flag's file": s.refusesPrivilege,
		"controller manager": s.signsBriefly, "scheduler": s.hasSecondScheduler, "kubelet": s.hasKubeletConfig,
		"kube-proxy": s.servesProxyMetrics, "etcd": s.refusesLargeWrites, "runtime": s.hasRuntime,
		"containerd's config": s.guardsLowPorts, "static pod": s.runsStaticPod, "label": s.hasLabel, "taint": s.hasTaint,
	}
}

func (s *settingsTrial) check(t *testing.T, c *harness.Cluster, want bool) {
	t.Helper()
	for name := range s.questions() {
		s.await(c, name, want)
	}
}

func (s *settingsTrial) await(c *harness.Cluster, name string, want bool) {
	c.Eventually(fmt.Sprintf("%s to be in force: %t", name, want), func() error {
		got, err := s.questions()[name](c)
		if err == nil && got != want {
			err = fmt.Errorf("it is %t", got)
		}
		return err
	})
}

func (s *settingsTrial) meta() metav1.ObjectMeta {
	s.objects++
	return metav1.ObjectMeta{Name: fmt.Sprintf("object-%03d", s.objects)}
}

// refusedWith tells a refusal with these words from success. Any other error stays one.
func refusedWith(words string, err error) (bool, error) {
	if err != nil && strings.Contains(err.Error(), words) {
		return true, nil
	}
	return false, err
}

func (s *settingsTrial) logsIn(c *harness.Cluster) (bool, error) {
	ask := func(audience, group string) error {
		token := s.issuer.Token(harness.Claims{Audience: audience, Email: "ada@example.com", Groups: []string{group}})
		return c.Bearer(token).Get(c.Context(), harness.Namespace+"/pods", nil)
	}
	if refused, err := refusedWith("HTTP 401", ask("kubernetes", "ops")); refused || err != nil {
		return false, err
	}
	return true, errors.Join(
		harness.Match(`HTTP 403.*oidc:ada@example.com`, fmt.Sprint(ask("kubernetes", "guests"))),
		harness.Match(`HTTP 401`, fmt.Sprint(ask("another-client", "ops"))))
}

func (s *settingsTrial) audits(c *harness.Cluster) (bool, error) {
	secret, public := s.meta(), s.meta()
	c.Kubectl("create", "secret", "generic", secret.Name, "--from-literal=password=hunter2hunter2")
	c.Kubectl("create", "configmap", public.Name, "--from-literal=colour=teal")
	log, err := c.TryOsctl("logs", "kube-audit", "-n", "cp1")
	if err != nil || !strings.Contains(log, public.Name) {
		return false, err
	}
	if strings.Contains(log, "aHVudGVyMmh1bnRlcj") {
		return true, errors.New("the log holds the secret")
	}
	return true, errors.Join(harness.Match(`"level":"Metadata".*`+secret.Name, log), harness.Match(public.Name+`.*"colour":"teal"`, log))
}

func (s *settingsTrial) hasNames(c *harness.Cluster) (bool, error) {
	served := c.ServedCertificate("cp1", "6443")
	name, wildcard, ip := served.VerifyHostname("k8s.example.com"), served.VerifyHostname("any.lab.example"), served.VerifyHostname("198.51.100.7")
	if name == nil {
		return true, errors.Join(wildcard, ip, served.VerifyHostname("kubernetes.default"))
	}
	return wildcard == nil || ip == nil, nil
}

func (s *settingsTrial) refusesPrivilege(c *harness.Cluster) (bool, error) {
	return refusedWith("violates PodSecurity", c.API().Create(c.Context(), harness.Namespace+"/pods?dryRun=All", harness.HostPod("privileged", "cp1")))
}

// signsBriefly asks for a certificate, which lasts as long as the controller manager's flag says.
func (s *settingsTrial) signsBriefly(c *harness.Cluster) (bool, error) {
	_, key, err := ed25519.GenerateKey(nil)
	c.Must(err)
	der, err := x509.CreateCertificateRequest(nil, &x509.CertificateRequest{Subject: pkix.Name{CommonName: "ada"}}, key)
	c.Must(err)
	const requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	request := &certificatesv1.CertificateSigningRequest{ObjectMeta: s.meta(), Spec: certificatesv1.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
	}}
	c.Must(c.API().Create(c.Context(), requests, request))
	c.Kubectl("certificate", "approve", request.Name)
	c.Eventually("a certificate", func() error {
		return errors.Join(c.API().Get(c.Context(), requests+"/"+request.Name, request), harness.Match("BEGIN", string(request.Status.Certificate)))
	})
	block, _ := pem.Decode(request.Status.Certificate)
	signed, err := x509.ParseCertificate(block.Bytes)
	return err == nil && time.Until(signed.NotAfter) < 2*time.Hour, err
}

// hasSecondScheduler makes two pods. Once the later one is placed, the scheduler has seen both.
func (s *settingsTrial) hasSecondScheduler(c *harness.Cluster) (bool, error) {
	second, usual := harness.DemoPod(s.meta().Name, ""), harness.DemoPod(s.meta().Name, "")
	second.Spec.SchedulerName = "second"
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/pods", second))
	c.RunPods(usual)
	err := c.API().Get(c.Context(), harness.Namespace+"/pods/"+second.Name, second)
	c.Kubectl("delete", "pod", second.Name, usual.Name, "--wait=false")
	return second.Spec.NodeName != "", err
}

func (s *settingsTrial) hasKubeletConfig(c *harness.Cluster) (bool, error) {
	state, err := os.ReadFile(c.OnDisk("cp1", layout.DataDir, filepath.Join("lib", "kubelet", "cpu_manager_state")))
	limited := c.Node("cp1").Status.Capacity.Pods().Value() == 77
	return limited, errors.Join(err, harness.Match(map[bool]string{true: `"policyName":"static"`, false: `"policyName":"none"`}[limited], string(state)))
}

func (s *settingsTrial) servesProxyMetrics(c *harness.Cluster) (bool, error) {
	sockets, err := c.TryExec("bystander", "netstat -ltn")
	return !strings.Contains(sockets, "127.0.0.1:10249"), errors.Join(err, harness.Match(":10249", sockets))
}

func (s *settingsTrial) refusesLargeWrites(c *harness.Cluster) (bool, error) {
	large := &corev1.ConfigMap{ObjectMeta: s.meta(), Data: map[string]string{"text": strings.Repeat("x", 300_000)}}
	return refusedWith("request is too large", c.API().Create(c.Context(), harness.Namespace+"/configmaps", large))
}

func (s *settingsTrial) hasRuntime(c *harness.Cluster) (bool, error) {
	pod := harness.DemoPod(s.meta().Name, "cp1")
	pod.Spec.RuntimeClassName = new("apart")
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/pods", pod))
	defer c.Kubectl("delete", "pod", pod.Name)
	var events string
	c.Eventually("the pod to start or fail", func() error {
		events = c.Kubectl("get", "events", "--field-selector=involvedObject.name="+pod.Name)
		return harness.Match(`Started|no runtime for "apart"`, events)
	})
	if !strings.Contains(events, "Started") {
		return false, nil
	}
	// The runtime's option says where runc keeps its state.
	_, id, _ := strings.Cut(c.WaitPod(pod.Name).Status.ContainerStatuses[0].ContainerID, "://")
	_, err := c.TryExec("bystander", "ls "+harness.HostRoot+"/run/apart/k8s.io/"+id)
	return true, err
}

func (s *settingsTrial) guardsLowPorts(c *harness.Cluster) (bool, error) {
	pod := harness.DemoPod(s.meta().Name, "cp1")
	c.RunPods(pod)
	defer c.Kubectl("delete", "pod", pod.Name, "--wait=false")
	first, err := c.TryExec(pod.Name, "cat /proc/sys/net/ipv4/ip_unprivileged_port_start")
	return first == "1024", err
}

func (s *settingsTrial) runsStaticPod(c *harness.Cluster) (bool, error) {
	var pod corev1.Pod
	if gone, err := refusedWith("HTTP 404", c.API().Get(c.Context(), harness.Namespace+"/pods/web-cp1", &pod)); gone || err != nil {
		return false, err
	}
	page, err := c.TryExec("bystander", fmt.Sprintf("timeout 10 wget -qO- http://%s:%d", pod.Status.PodIP, harness.DemoPort))
	return true, errors.Join(err, harness.Match(harness.Greeting, page))
}

func (s *settingsTrial) hasLabel(c *harness.Cluster) (bool, error) {
	return c.Node("cp1").Labels["zone"] == "a", nil
}

func (s *settingsTrial) hasTaint(c *harness.Cluster) (bool, error) {
	return strings.Contains(fmt.Sprint(c.Node("cp1").Spec.Taints), "example.com/dedicated"), nil
}
