package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/keelson-os/keelson/internal/addon"
)

const (
	// breather bounds the passes in a cluster whose nodes and endpoints never rest.
	breather = 100 * time.Millisecond
	// reminder repeats the Events of pending Services, which expire, and restores the guard.
	reminder = 10 * time.Minute
)

// assigner is the cluster part.
type assigner struct {
	env    *addon.Env
	events record.EventRecorder
	guard  guard
	// replaced has the resource versions that were written over. While the cache
	// shows one, an address that was given away would look free.
	replaced map[string]bool
}

func assign(ctx context.Context, env *addon.Env) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	services, nodes := env.Informers.Core().V1().Services(), env.Informers.Core().V1().Nodes()
	endpoints := env.Informers.Discovery().V1().EndpointSlices()
	changed, err := follow(ctx, env, services.Informer(), nodes.Informer(), endpoints.Informer())
	if err != nil {
		return err
	}
	a := assigner{env: env, events: newRecorder(ctx, env), guard: guard{client: env.Client}, replaced: map[string]bool{}}
	v := view{pool: env.Addons.LoadBalancer.Ranges(), inner: slices.Concat(env.Network.PodCIDR, env.Network.ServiceCIDR), servedOn: byEndpoints(endpoints.Lister())}
	reminders := time.NewTicker(reminder)
	defer reminders.Stop()
	for remind := false; ; {
		// A lister has no way to fail.
		v.services, _ = services.Lister().List(labels.Everything())
		v.nodes, _ = nodes.Lister().List(labels.Everything())
		if err := errors.Join(a.pass(ctx, v, remind), pause(ctx, breather)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
			remind = false
		case <-reminders.C:
			remind, a.guard.raised = true, false
		}
	}
}

// pass goes on after a failure, so that one Service holds up no other.
func (a *assigner) pass(ctx context.Context, v view, remind bool) (failure error) {
	if slices.ContainsFunc(v.services, func(s *corev1.Service) bool { return a.replaced[s.ResourceVersion] }) {
		return nil
	}
	clear(a.replaced)
	verdicts := v.plan()
	// Withdrawals go first, as they wait for nothing and free what others get.
	for _, sharing := range []bool{false, true} {
		for _, s := range v.services {
			if given := verdicts[s]; sharing != (given != nil && given.reason == onNodes) {
				continue
			}
			if sharing {
				if err := a.guard.raise(ctx); err != nil {
					return err
				}
			}
			if err := a.settle(ctx, s, verdicts[s], remind); err != nil {
				failure = err
			}
		}
	}
	return failure
}

func (a *assigner) settle(ctx context.Context, s *corev1.Service, given *verdict, remind bool) error {
	written, err := write(ctx, a.env.Client, s, given)
	switch {
	case apierrors.IsConflict(err):
		// The change that came between brings another pass.
		return nil
	case err != nil:
		return err
	case written != nil && written.ResourceVersion != s.ResourceVersion:
		a.replaced[s.ResourceVersion] = true
	}
	if given != nil && (written != nil || (remind && len(given.addresses) == 0)) {
		a.tell(s, given)
	}
	return nil
}

func (a *assigner) tell(s *corev1.Service, given *verdict) {
	if len(given.addresses) == 0 {
		a.events.Event(s, corev1.EventTypeWarning, given.reason, given.message)
		return
	}
	a.events.Eventf(s, corev1.EventTypeNormal, given.reason, "It has %.200s.", strings.Trim(fmt.Sprint(given.addresses), "[]"))
	if !a.env.Network.KubeProxy {
		a.events.Event(s, corev1.EventTypeWarning, "KubeProxyOff", "network.kubeProxy is false, so the Service answers only once a replacement for kube-proxy runs.")
	}
}

// write returns the Service as it is now, or nil if there was nothing to change.
func write(ctx context.Context, client kubernetes.Interface, s *corev1.Service, given *verdict) (*corev1.Service, error) {
	next := *s
	if next.Status = status(s, given); equality.Semantic.DeepEqual(s.Status, next.Status) {
		return nil, nil
	}
	written, err := client.CoreV1().Services(s.Namespace).UpdateStatus(ctx, &next, metav1.UpdateOptions{FieldManager: "keelson"})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("writing the status of the Service %s: %w", nameOf(s), err)
	}
	return written, nil
}

// withdraw takes all addresses back, and leaves the Services to any other provider.
func withdraw(ctx context.Context, env *addon.Env) error {
	services, err := env.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range services.Items {
		if _, failed := write(ctx, env.Client, &services.Items[i], nil); failed != nil {
			err = failed
		}
	}
	if err != nil {
		return err
	}
	return (&guard{client: env.Client}).lower(ctx)
}
