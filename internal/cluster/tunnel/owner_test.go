package tunnel

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

func runningPod(node, ip string, since int64) *corev1.Pod {
	return &corev1.Pod{
		Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			PodIPs:     []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(since, 0)}},
		},
	}
}

func TestFinishedPodsIPGoesToANewPod(t *testing.T) {
	address := netip.MustParseAddrPort("10.42.1.5:443")
	old := runningPod("w1", "10.42.1.5", 1)
	pods := map[string]pod{"old": keepPod(old)}
	expect := func(when, node string) {
		t.Helper()
		if got, _ := owner(pods, address); got.node != node {
			t.Errorf("%s: the owner is on %q, want %q", when, got.node, node)
		}
	}
	expect("running", "w1")
	old.Status.Phase = corev1.PodSucceeded
	pods["old"] = keepPod(old)
	expect("finished", "")
	pods["new"] = keepPod(runningPod("w2", "10.42.1.5", 2))
	expect("reused", "w2")
	delete(pods, "old")
	expect("the old pod deleted", "w2")
}

// Whatever becomes of the pods that had an IP before, in whatever order and
// reported or not, it belongs to the one that holds it now.
func TestOwnerIsTheHolder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			objects = map[string]*corev1.Pod{}
			holders = map[string]string{}
			clock   int64
			ips     = []string{"10.42.1.1", "10.42.1.2", "fd42::1"}
		)
		pick := func(t *rapid.T) (string, *corev1.Pod) {
			name := fmt.Sprint(rapid.Int64Range(0, clock).Draw(t, "pod"))
			if objects[name] == nil {
				return name, &corev1.Pod{Status: corev1.PodStatus{PodIPs: make([]corev1.PodIP, 1)}}
			}
			return name, objects[name]
		}
		release := func(name string, p *corev1.Pod) {
			if ip := p.Status.PodIPs[0].IP; holders[ip] == name {
				delete(holders, ip)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"start": func(t *rapid.T) {
				clock++
				name, ip := fmt.Sprint(clock), rapid.SampledFrom(ips).Draw(t, "ip")
				objects[name], holders[ip] = runningPod("node"+name, ip, clock), name
			},
			"finish": func(t *rapid.T) {
				name, p := pick(t)
				p.Status.Phase = rapid.SampledFrom([]corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}).Draw(t, "phase")
				release(name, p)
			},
			"evict from a dead node": func(t *rapid.T) {
				name, p := pick(t)
				p.DeletionTimestamp = &metav1.Time{}
				release(name, p)
			},
			"delete": func(t *rapid.T) {
				name, p := pick(t)
				release(name, p)
				delete(objects, name)
			},
			"": func(t *rapid.T) {
				pods := map[string]pod{}
				for name, p := range objects {
					pods[name] = keepPod(p)
				}
				for ip, name := range holders {
					if got, _ := owner(pods, netip.AddrPortFrom(netip.MustParseAddr(ip), 443)); got.node != "node"+name {
						t.Fatalf("%s goes to %q, but pod %s holds it", ip, got.node, name)
					}
				}
			},
		})
	})
}
