package node

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
)

// cordonNote marks a cordon as a rollout's. Its value is the version of that meaning.
const cordonNote = "keelson/cordoned-for-upgrade"

// Marked reports whether a rollout has cordoned the Node.
func Marked(n *corev1.Node) bool { return metav1.HasAnnotation(n.ObjectMeta, cordonNote) }

// Cordon sets the cordon and its mark in one step. A Node that is cordoned
// already gets no mark, and one that is not there is no error.
func Cordon(ctx context.Context, client *kubeapi.Client, name string) error {
	return amend(ctx, client, name, func(n *corev1.Node) []kubeapi.Op {
		if n.Spec.Unschedulable {
			return nil
		}
		mark := kubeapi.Op{Op: "add", Path: "/metadata/annotations/" + kubeapi.Escape(cordonNote), Value: "1"}
		if len(n.Annotations) == 0 {
			mark.Path, mark.Value = "/metadata/annotations", map[string]string{cordonNote: "1"}
		}
		return []kubeapi.Op{mark, {Op: "add", Path: "/spec/unschedulable", Value: true}}
	})
}

// Uncordon undoes Cordon, and leaves anyone else's cordon alone.
func Uncordon(ctx context.Context, client *kubeapi.Client, name string) error {
	return amend(ctx, client, name, func(n *corev1.Node) []kubeapi.Op {
		if !Marked(n) {
			return nil
		}
		return []kubeapi.Op{
			{Op: "remove", Path: "/metadata/annotations/" + kubeapi.Escape(cordonNote)},
			{Op: "add", Path: "/spec/unschedulable", Value: false},
		}
	})
}

// amend starts over if the Node changes between the look and the patch.
func amend(ctx context.Context, client *kubeapi.Client, name string, change func(*corev1.Node) []kubeapi.Op) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		var n corev1.Node
		err := client.Get(ctx, kubeapi.NodePath(name), &n)
		if ops := change(&n); err == nil && len(ops) > 0 {
			if n.ResourceVersion != "" {
				ops = append([]kubeapi.Op{{Op: "test", Path: "/metadata/resourceVersion", Value: n.ResourceVersion}}, ops...)
			}
			err = client.Patch(ctx, kubeapi.NodePath(name), ops...)
		}
		if kubeapi.IsNotFound(err) {
			return nil
		}
		if kubeapi.Code(err) != http.StatusUnprocessableEntity || attempt == attempts {
			return err
		}
	}
}

// Evict is Drain for a Node that is cordoned already.
func Evict(ctx context.Context, client *kubeapi.Client, name string) error {
	return drainer{client: client, name: name, patience: refusalPatience}.empty(ctx)
}

type budget struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Selector *metav1.LabelSelector `json:"selector"`
	} `json:"spec"`
	Status struct {
		DisruptionsAllowed int `json:"disruptionsAllowed"`
	} `json:"status"`
}

// Obstacles says, by Node, which PodDisruptionBudget would hold up a drain now.
// It tries the evictions as dry runs, since even a spent budget lets some pods go.
func Obstacles(ctx context.Context, client *kubeapi.Client) (map[string]string, error) {
	budgets, err := kubeapi.List(ctx, client, kubeapi.Collection[budget]{Path: "/apis/policy/v1/poddisruptionbudgets"})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PodDisruptionBudgets: %w", err)
	}
	found := map[string]string{}
	for _, b := range budgets {
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		if err != nil || b.Spec.Selector == nil || b.Status.DisruptionsAllowed > 0 {
			continue
		}
		pods, err := kubeapi.List(ctx, client, kubeapi.Collection[corev1.Pod]{
			Path: "/api/v1/namespaces/" + url.PathEscape(b.Metadata.Namespace) + "/pods", Labels: selector.String(),
		})
		if err != nil {
			return nil, fmt.Errorf("cannot list the pods of PodDisruptionBudget %s/%s: %w", b.Metadata.Namespace, b.Metadata.Name, err)
		}
		d := drainer{client: client, dryRun: true}
		for _, pod := range pods {
			if on := pod.Spec.NodeName; on == "" || found[on] != "" || stays(pod) {
				continue
			}
			if err := d.evict(ctx, pod); kubeapi.Code(err) == http.StatusTooManyRequests {
				found[pod.Spec.NodeName] = d.explain(ctx, pod, err).Error()
			}
		}
	}
	return found, nil
}
