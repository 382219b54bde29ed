package node

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
)

func TestUncordonLiftsOnlyTheCordonOfARollout(t *testing.T) {
	for _, before := range []bool{false, true} {
		for _, annotations := range []pairs{nil, {"a": "b"}} {
			s := newAPIServer(t, bare(nil))
			s.change(func(n *corev1.Node) { n.Spec.Unschedulable, n.Annotations = before, annotations })
			client := must(kubeapi.New(s.kubeconfig))
			for range 2 {
				must(0, Cordon(t.Context(), client, "n1"))
				if n := s.get(); !n.Spec.Unschedulable || Marked(n) == before {
					t.Fatalf("cordoned before: %t; after Cordon: %+v", before, n)
				}
			}
			for range 2 {
				must(0, Uncordon(t.Context(), client, "n1"))
				if n := s.get(); n.Spec.Unschedulable != before || len(n.Annotations) != len(annotations) {
					t.Fatalf("cordoned before: %t; after Uncordon: %+v", before, n)
				}
			}
		}
	}
}

func TestObstaclesEvictNothing(t *testing.T) {
	s := newAPIServer(t, bare(nil))
	for name, on := range (pairs{"web": "n1", "daemon": "n1", "db": "n2"}) {
		p := pod(name)
		p.Spec.NodeName = on
		s.pods = append(s.pods, p)
	}
	s.evict = func(p corev1.Pod) int {
		if p.Name == "web" {
			return http.StatusCreated
		}
		return http.StatusTooManyRequests
	}
	found := must(Obstacles(t.Context(), must(kubeapi.New(s.kubeconfig))))
	if len(found) != 1 || !strings.Contains(found["n2"], "PodDisruptionBudget default/keep-db") || len(s.pods) != 3 {
		t.Errorf("found %q, and left %d pods", found, len(s.pods))
	}
}
