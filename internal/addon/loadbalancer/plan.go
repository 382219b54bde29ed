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
	pool     config.Pool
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
	queue := slices.DeleteFunc(slices.Clone(v.services), func(s *corev1.Service) bool { return !ours(s) })
	slices.SortFunc(queue, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
	})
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
		condition.Status = metav1.ConditionTrue
		next.LoadBalancer.Ingress = append(next.LoadBalancer.Ingress, corev1.LoadBalancerIngress{
			IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeVIP), Ports: portsOf(s),
		})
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
