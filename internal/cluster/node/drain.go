package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
)

const (
	drainPoll = 200 * time.Millisecond
	// drainTimeout bounds a drain whose caller does not.
	drainTimeout = 10 * time.Minute
	// refusalPatience is how long evictions may be refused while nothing else
	// happens. It lets the replacement of the last pod that left become ready.
	refusalPatience = time.Minute
	// cleanupTime is kept back from the caller's deadline, to uncordon and to answer.
	cleanupTime = 5 * time.Second
)

// Delete removes a Node. One that is not there is no error.
func Delete(ctx context.Context, adminKubeconfig, name string) error {
	client, err := kubeapi.New(adminKubeconfig)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Delete(ctx, kubeapi.NodePath(name)); err != nil {
		return fmt.Errorf("cannot delete Node %s: %w", name, err)
	}
	return nil
}

// Drain cordons a Node, evicts its pods but for DaemonSets' and static ones, and
// waits until they are gone. If it fails, it undoes its own cordon. A Node that is
// not Ready cannot end its pods, so they get one eviction each and no waiting.
// A Node that is not there is no error.
func Drain(ctx context.Context, adminKubeconfig, name string) error {
	client, err := kubeapi.New(adminKubeconfig)
	if err != nil {
		return err
	}
	defer client.Close()
	return drainer{client: client, name: name, patience: refusalPatience}.drain(ctx)
}

type drainer struct {
	client   *kubeapi.Client
	name     string
	patience time.Duration
	// dryRun has the apiserver only say whether it would evict.
	dryRun bool
}

func (d drainer) drain(ctx context.Context) error {
	var n corev1.Node
	if err := d.client.Get(ctx, kubeapi.NodePath(d.name), &n); kubeapi.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot drain %s: %w", d.name, err)
	}
	var err error
	if !n.Spec.Unschedulable {
		err = d.cordon(ctx, true)
	}
	if err == nil {
		err = d.empty(ctx)
	}
	if err == nil {
		return nil
	}
	if !n.Spec.Unschedulable {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
		defer cancel()
		if d.cordon(ctx, false) != nil {
			err = fmt.Errorf("%w\nThe Node may still be cordoned: kubectl uncordon %s", err, d.name)
		}
	}
	return fmt.Errorf("cannot drain %s: %w", d.name, err)
}

func (d drainer) cordon(ctx context.Context, on bool) error {
	if err := d.client.Patch(ctx, kubeapi.NodePath(d.name), kubeapi.Op{Op: "add", Path: "/spec/unschedulable", Value: on}); !kubeapi.IsNotFound(err) {
		return err
	}
	return nil
}

// empty evicts the pods that are there now. A pod that tolerates the cordon may
// come back, and would keep it going for ever.
func (d drainer) empty(ctx context.Context) error {
	giveUp := time.Now().Add(drainTimeout)
	if deadline, ok := ctx.Deadline(); ok {
		giveUp = deadline.Add(-cleanupTime)
	}
	left, err := d.pods(ctx)
	if err != nil {
		return err
	}
	for moved := time.Now(); len(left) > 0; {
		leaving, obstacle := d.evictAll(ctx, left)
		// Readiness is read each time, since the node may die meanwhile.
		if dead, err := d.dead(ctx); dead {
			return nil
		} else if obstacle == nil {
			obstacle = err
		}
		if leaving {
			moved = time.Now()
		}
		if !leaving && time.Since(moved) > d.patience || time.Now().After(giveUp) {
			return stuck(left, obstacle)
		}
		select {
		case <-ctx.Done():
			return stuck(left, obstacle)
		case <-time.After(drainPoll):
		}
		// A list that fails leaves the last one, and the next round says why.
		if now, err := d.pods(ctx); err == nil {
			left = slices.DeleteFunc(now, func(pod corev1.Pod) bool {
				return !slices.ContainsFunc(left, func(before corev1.Pod) bool { return before.UID == pod.UID })
			})
		}
	}
	return nil
}

func stuck(left []corev1.Pod, obstacle error) error {
	if obstacle != nil {
		return obstacle
	}
	names := make([]string, len(left))
	for i, pod := range left {
		names[i] = pod.Namespace + "/" + pod.Name
	}
	return fmt.Errorf("these pods were evicted and have not ended: %s. `kubectl describe pod` says why", strings.Join(names, ", "))
}

func (d drainer) pods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := kubeapi.List(ctx, d.client, kubeapi.Pods("spec.nodeName="+d.name))
	return slices.DeleteFunc(pods, stays), err
}

// stays reports whether a pod belongs to its node, and so is never evicted.
func stays(pod corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(&pod)
	return mirror || owner != nil && owner.Kind == "DaemonSet"
}

func (d drainer) dead(ctx context.Context) (bool, error) {
	var n corev1.Node
	if err := d.client.Get(ctx, kubeapi.NodePath(d.name), &n); err != nil {
		return kubeapi.IsNotFound(err), err
	}
	return readyCondition(&n).Status != corev1.ConditionTrue, nil
}

// evictAll reports whether any pod is on its way out, and the first that is not.
func (d drainer) evictAll(ctx context.Context, pods []corev1.Pod) (leaving bool, obstacle error) {
	for _, pod := range pods {
		var err error
		if pod.DeletionTimestamp == nil {
			err = d.evict(ctx, pod)
		}
		if err == nil {
			leaving = true
		} else if obstacle == nil {
			obstacle = d.explain(ctx, pod, err)
		}
	}
	return leaving, obstacle
}

// eviction is policy/v1's.
type eviction struct {
	metav1.TypeMeta
	Metadata      metav1.ObjectMeta    `json:"metadata"`
	DeleteOptions metav1.DeleteOptions `json:"deleteOptions"`
}

func (d drainer) evict(ctx context.Context, pod corev1.Pod) error {
	path := kubeapi.PodPath(pod.Namespace, pod.Name) + "/eviction"
	if d.dryRun {
		path += "?dryRun=" + metav1.DryRunAll
	}
	err := d.client.Create(ctx, path, eviction{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		Metadata: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet's next pod has the same name.
		DeleteOptions: metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	})
	if code := kubeapi.Code(err); code == http.StatusNotFound || code == http.StatusConflict {
		return nil
	}
	return err
}

// explain names the budgets behind a refusal, which the apiserver's message does not.
func (d drainer) explain(ctx context.Context, pod corev1.Pod, refusal error) error {
	var budgets struct {
		Items []struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Selector *metav1.LabelSelector `json:"selector"`
			} `json:"spec"`
		} `json:"items"`
	}
	var names []string
	if kubeapi.Code(refusal) == http.StatusTooManyRequests &&
		d.client.Get(ctx, "/apis/policy/v1/namespaces/"+url.PathEscape(pod.Namespace)+"/poddisruptionbudgets", &budgets) == nil {
		for _, budget := range budgets.Items {
			if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
				names = append(names, pod.Namespace+"/"+budget.Metadata.Name)
			}
		}
	}
	if len(names) == 0 {
		return fmt.Errorf("pod %s/%s cannot be evicted: %w", pod.Namespace, pod.Name, refusal)
	}
	return errors.New("PodDisruptionBudget " + strings.Join(names, ", ") + " does not let pod " + pod.Namespace + "/" + pod.Name +
		" go. Make room for the pod on another node, or loosen the budget, and try again")
}
