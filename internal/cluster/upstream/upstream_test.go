package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientmetrics "k8s.io/client-go/tools/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// asKube makes the test binary act as kube, which saves linking a second one.
const asKube = "KEELSON_TEST_AS_KUBE"

func TestMain(m *testing.M) {
	if os.Getenv(asKube) != "" {
		os.Exit(Main())
	}
	os.Exit(m.Run())
}

func kube(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asKube+"=1")
	return cmd
}

func TestEachComponentHasItsOwnFlags(t *testing.T) {
	for _, tc := range []struct{ args, want string }{
		{"containerd --help", "--address"},
		{"etcd --version", "etcd Version: 3."},
		{"apiserver --help", "--egress-selector-config-file"},
		{"controller-manager --help", "--allocate-node-cidrs"},
		{"scheduler --help", "kube-scheduler [flags]"},
		{"scheduler --version", "Kubernetes v"},
		{"kubelet --help", "--container-runtime-endpoint"},
		{"proxy --help", "--proxy-mode"},
		{"flannel --help", "-ready-file"},
		{"coredns -plugins", "nodes"},
		{"metrics-server --help", "--kubelet-tunnel"},
	} {
		out, err := kube(t, strings.Fields(tc.args)...).CombinedOutput()
		if err != nil || !strings.Contains(string(out), tc.want) {
			t.Errorf("kube %s: error %v, and want %q in:\n%s", tc.args, err, tc.want, out)
		}
	}
}

func TestUnknownComponentIsWrongUsage(t *testing.T) {
	out, err := kube(t, "kubectl").CombinedOutput()
	var exit *exec.ExitError
	if !errors.As(err, &exit) || exit.ExitCode() != 2 || !strings.Contains(string(out), "controller-manager") {
		t.Errorf("error %v, output:\n%s", err, out)
	}
}

// CoreDNS and Kubernetes both claim these hooks in init, and the first one wins.
func TestKubernetesOwnsTheClientMetrics(t *testing.T) {
	clientmetrics.EnsureRegistered()
	clientmetrics.RequestResult.Increment(context.Background(), "200", "GET", "test")
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "rest_client_requests_total" {
			return
		}
	}
	t.Error("rest_client_requests_total is not counted")
}

func TestEtcdServes(t *testing.T) {
	client, peer := "http://"+freeAddr(t), "http://"+freeAddr(t)
	cmd := kube(t, "etcd", "--data-dir", filepath.Join(t.TempDir(), "data"),
		"--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	start(t, cmd)
	awaitPage(t, client+"/health", `"health":"true"`)
	awaitPage(t, client+"/metrics", "etcd_server_has_leader 1")
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

func freeAddr(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	return l.Addr().String()
}

func awaitPage(t *testing.T, url, want string) {
	t.Helper()
	var last string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		resp, err := http.Get(url)
		if err != nil {
			last = err.Error()
			continue
		}
		body, err := io.ReadAll(resp.Body)
		last = fmt.Sprint(string(body), errors.Join(err, resp.Body.Close()))
		if strings.Contains(last, want) {
			return
		}
	}
	t.Fatalf("%s never showed %q; last: %s", url, want, last)
}
