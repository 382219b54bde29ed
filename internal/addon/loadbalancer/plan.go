package loadbalancer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// view is all that the addresses depend on.
type view struct {
	pool config.Pool
	// inner has the ranges of pods and Services.
	inner    config.CIDRs
	services []*corev1.Service
	nodes    []*corev1.Node
	servedOn servedOn
}

// verdict is what a Service gets, or why it gets nothing.
type verdict struct {
	addresses       []netip.Addr
	reason, message string
}

func pending(reason, format string, args ...any) *verdict {
	return &verdict{reason: reason, message: fmt.Sprintf(format, args...)}
}

// plan has a verdict for each Service that is ours. It does no I/O.
func (v view) plan() map[*corev1.Service]*verdict {
	// A lister's order changes, and would change whom a message names.
	v.nodes = slices.SortedFunc(slices.Values(v.nodes), func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	v.services = slices.SortedFunc(slices.Values(v.services), func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
	})
	queue := slices.DeleteFunc(slices.Clone(v.services), func(s *corev1.Service) bool { return !ours(s) })
	var decide func(*corev1.Service) *verdict
	if len(v.pool) > 0 {
		decide = v.newLedger(queue).decide
	} else {
		slices.SortStableFunc(queue, func(a, b *corev1.Service) int { return cmp.Compare(standingOf(a), standingOf(b)) })
		decide = v.newPorts().decide
	}
	verdicts := map[*corev1.Service]*verdict{}
	for _, s := range queue {
		verdicts[s] = decide(s)
	}
	return verdicts
}

// status returns the Service's status under a verdict. With none, it is rid of what the add-on wrote.
func status(s *corev1.Service, v *verdict) corev1.ServiceStatus {
	next := *s.Status.DeepCopy()
	if ours(s) {
		next.LoadBalancer.Ingress = nil
	}
	if v == nil {
		meta.RemoveStatusCondition(&next.Conditions, conditionType)
		return next
	}
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: v.reason, Message: v.message}
	for _, addr := range v.addresses {
		next.LoadBalancer.Ingress = append(next.LoadBalancer.Ingress, corev1.LoadBalancerIngress{
			IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeVIP), Ports: portsOf(s),
		})
	}
	if len(v.addresses) > 0 {
		condition.Status, condition.Message = metav1.ConditionTrue, v.message+seal(next.LoadBalancer.Ingress)
	}
	meta.SetStatusCondition(&next.Conditions, condition)
	return next
}

func portsOf(s *corev1.Service) (ports []corev1.PortStatus) {
	for _, p := range s.Spec.Ports {
		ports = append(ports, corev1.PortStatus{Port: p.Port, Protocol: p.Protocol})
	}
	return ports
}
