package node

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
)

func pod(name string) corev1.Pod {
	p := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Labels: pairs{"app": name}}}
	switch name {
	case "daemon":
		p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	case "static":
		p.Annotations = pairs{corev1.MirrorPodAnnotationKey: "x"}
	case "stuck":
		p.Finalizers = []string{"never"}
	}
	return p
}

func TestDrain(t *testing.T) {
	for name, c := range map[string]struct {
		pods                 []string
		dead, cordoned       bool
		refusals             int
		patience, timeout    time.Duration
		left                 []string
		failure              string
		cordonedAfterFailure bool
	}{
		"plain":             {pods: []string{"web", "daemon", "static"}, left: []string{"daemon", "static"}},
		"a budget yields":   {pods: []string{"db"}, refusals: 1, patience: time.Hour},
		"a budget blocks":   {pods: []string{"web", "db"}, refusals: 99, left: []string{"db"}, failure: "PodDisruptionBudget default/keep-db does not let pod default/db"},
		"cordoned already":  {pods: []string{"db"}, refusals: 99, cordoned: true, left: []string{"db"}, failure: "keep-db", cordonedAfterFailure: true},
		"a pod never ends":  {pods: []string{"stuck"}, timeout: cleanupTime, patience: time.Hour, left: []string{"stuck"}, failure: "have not ended: default/stuck"},
		"the node is dead":  {pods: []string{"web", "stuck", "db"}, dead: true, refusals: 99, patience: time.Hour, left: []string{"stuck", "db"}},
		"there are no pods": {},
	} {
		t.Run(name, func(t *testing.T) {
			n := bare(nil)
			if n.Spec.Unschedulable = c.cordoned; !c.dead {
				post(corev1.ConditionTrue, "", time.Now())(n)
			}
			s := newAPIServer(t, n)
			for _, name := range c.pods {
				s.pods = append(s.pods, pod(name))
			}
			s.evict = func(p corev1.Pod) int {
				if p.Name == "db" && c.refusals > 0 {
					c.refusals--
					return http.StatusTooManyRequests
				}
				return http.StatusCreated
			}
			if c.timeout == 0 {
				c.timeout = time.Minute
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			err := drainer{client: must(kubeapi.New(s.kubeconfig)), name: "n1", patience: c.patience}.drain(ctx)
			if (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
				t.Errorf("got %v, want %q", err, c.failure)
			}
			if got := s.get().Spec.Unschedulable; got != (err == nil || c.cordonedAfterFailure) {
				t.Errorf("cordoned: %t", got)
			}
			if !slices.EqualFunc(s.pods, c.left, func(p corev1.Pod, name string) bool { return p.Name == name }) {
				t.Errorf("left %+v, want %q", s.pods, c.left)
			}
		})
	}
}

func TestDeleteAndDrainSucceedWithoutANode(t *testing.T) {
	s := newAPIServer(t, bare(nil))
	for _, step := range []func(context.Context, string, string) error{Delete, Delete, Drain} {
		if err := step(t.Context(), s.kubeconfig, "n1"); err != nil || s.get() != nil {
			t.Fatalf("got %v, with Node %+v", err, s.get())
		}
	}
}
