package policy

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/internal/addon/handover"
)

var (
	booted   = time.Date(2026, 1, 1, 0, 0, 0, 5e8, time.UTC)
	settings = handover.Settings{Node: "w1", Since: booted, Addresses: []netip.Addr{netip.MustParseAddr("fd00::1"), netip.MustParseAddr("192.0.2.1")}}
)

func nodeAt(bootID string, heartbeat time.Time, ips ...string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w1"}}
	node.Status.NodeInfo.BootID = bootID
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, LastHeartbeatTime: metav1.NewTime(heartbeat.Truncate(time.Second))}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "198.51.100.1"}}
	for _, ip := range ips {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	return node
}

type fixture struct {
	*testing.T
	client           *fake.Clientset
	notice           atomic.Value
	cleared, started atomic.Bool
}

func start(t *testing.T, probed error, node *corev1.Node) *fixture {
	f := &fixture{T: t, client: fake.NewSimpleClientset(node)}
	e := enforcer{
		bootIDFile: filepath.Join(t.TempDir(), "boot_id"),
		probe:      func() error { return probed },
		clear:      func() error { f.cleared.Store(true); return nil },
		enforce:    func(context.Context, *addon.Env) error { f.started.Store(true); return nil },
	}
	f.must(os.WriteFile(e.bootIDFile, []byte("this\n"), 0o600))
	env := &addon.Env{Settings: settings, Client: f.client, Notify: func(notices ...string) { f.notice.Store(strings.Join(notices, " ")) }}
	go func() { _ = e.run(t.Context(), env) }()
	return f
}

func (f *fixture) must(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) addPolicy() {
	_, err := f.client.NetworkingV1().NetworkPolicies("a").Create(f.Context(), &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}}, metav1.CreateOptions{})
	f.must(err)
}

func (f *fixture) check(when string, started bool, notice string) {
	f.Helper()
	time.Sleep(time.Minute)
	if got, _ := f.notice.Load().(string); f.started.Load() != started || !strings.Contains(got, notice) {
		f.Errorf("%s: started is %v, and the notice %q; want %v and %q", when, f.started.Load(), got, started, notice)
	}
}

func TestWaitsForThisBootsAddresses(t *testing.T) {
	for name, stale := range map[string]*corev1.Node{
		"another boot":       nodeAt("last", booted, "192.0.2.1", "fd00::1"),
		"an old heartbeat":   nodeAt("this", booted.Add(-time.Second), "192.0.2.1", "fd00::1"),
		"an old address":     nodeAt("this", booted, "192.0.2.2", "fd00::1"),
		"one family missing": nodeAt("this", booted, "192.0.2.1"),
		"no addresses":       nodeAt("this", booted),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := start(t, nil, stale)
				f.addPolicy()
				f.check("before", false, "not enforced until the kubelet has posted")
				_, err := f.client.CoreV1().Nodes().Update(t.Context(), nodeAt("this", booted, "192.0.2.1", "fd00::1"), metav1.UpdateOptions{})
				f.must(err)
				if f.check("after", true, ""); f.cleared.Load() {
					t.Error("the rules were removed although there is a policy")
				}
			})
		})
	}
}

func TestWaitsForAPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, nil, nodeAt("this", booted, "192.0.2.1", "fd00::1"))
		if f.check("without policies", false, ""); !f.cleared.Load() || f.notice.Load() != "" {
			t.Errorf("cleared is %v, and the notice %q", f.cleared.Load(), f.notice.Load())
		}
		f.addPolicy()
		f.check("with one", true, "")
	})
}

func TestKernelWithoutQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, errNoQueue, nodeAt("this", booted, "192.0.2.1", "fd00::1"))
		f.addPolicy()
		f.check("always", false, "not enforced: the kernel lacks nft_queue")
	})
}

func TestTrimPod(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		ips    int
	}{
		"running":      {func(*corev1.Pod) {}, 1},
		"initializing": {func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }, 1},
		"finished":     {func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }, 0},
		"host network": {func(p *corev1.Pod) { p.Spec.HostNetwork = true }, 0},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "10.42.0.2"}}}}
		pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http"}}, Env: []corev1.EnvVar{{Name: "SECRET"}}}}
		pod.Spec.InitContainers = []corev1.Container{
			{Ports: []corev1.ContainerPort{{Name: "setup"}}},
			{Ports: []corev1.ContainerPort{{Name: "sidecar"}}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}
		c.change(pod)
		// An informer may transform an object twice.
		kept := trimPod(trimPod(pod))
		if main := kept.Spec.Containers[0]; len(kept.Status.PodIPs) != c.ips || len(main.Env) > 0 || len(main.Ports) != 2 || main.Ports[1].Name != "sidecar" {
			t.Errorf("%s: kept %v and %v", name, kept.Status.PodIPs, main)
		}
	}
}
