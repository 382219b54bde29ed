package loadbalancer

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
)

const (
	// conditionType is on every Service that the add-on looks after.
	conditionType = "keelson/LoadBalancer"
	// requestAnnotation lists the addresses that a Service asks for. spec.loadBalancerIP has room for one only.
	requestAnnotation = "keelson/load-balancer-ips"
)

// The reasons of the condition, and of Events. Only the first two come with addresses.
const (
	onNodes       = "NodeAddresses"
	fromPool      = "PoolAddress"
	noReadyNode   = "NoReadyNode"
	portReserved  = "PortReserved"
	portInUse     = "PortInUse"
	poolExhausted = "PoolExhausted"
	unavailable   = "AddressUnavailable"
)

// ours leaves out a Service that has addresses from another provider, so that a
// cluster which has one is not renumbered. Ours list their ports, which is rare.
func ours(s *corev1.Service) bool {
	ingress := s.Status.LoadBalancer.Ingress
	written := reasonOf(s) != "" && !slices.ContainsFunc(ingress, func(i corev1.LoadBalancerIngress) bool { return len(i.Ports) == 0 })
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && s.Spec.LoadBalancerClass == nil && (written || len(ingress) == 0)
}

func reasonOf(s *corev1.Service) string {
	if condition := meta.FindStatusCondition(s.Status.Conditions, conditionType); condition != nil {
		return condition.Reason
	}
	return ""
}

func nameOf(s *corev1.Service) string { return s.Namespace + "/" + s.Name }

// addressesOf returns those in the status.
func addressesOf(s *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if addr, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// requested returns the addresses that the Service asks for, or why they make no sense.
func requested(s *corev1.Service) (map[corev1.IPFamily]netip.Addr, *verdict) {
	text, annotated := s.Annotations[requestAnnotation]
	if !annotated {
		text = s.Spec.LoadBalancerIP
	}
	wanted := map[corev1.IPFamily]netip.Addr{}
	for _, word := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		addr, err := netip.ParseAddr(word)
		switch family := familyOf(addr); {
		case err != nil:
			return nil, pending(unavailable, "It asks for %.60q, which is no IP address; correct spec.loadBalancerIP or the annotation %s.", word, requestAnnotation)
		case !slices.Contains(s.Spec.IPFamilies, family):
			return nil, pending(unavailable, "It asks for %.60s, but %s is not among its ipFamilies; change one of the two.", addr, family)
		case wanted[family].IsValid():
			return nil, pending(unavailable, "It asks for two %s addresses; name at most one of each family.", family)
		default:
			wanted[family] = addr
		}
	}
	return wanted, nil
}

// servedOn reports whether a node may take a Service's traffic from outside.
type servedOn func(s *corev1.Service, node string) bool

// byEndpoints holds a Service with the policy Local to the nodes of its ready pods.
func byEndpoints(lister discoverylisters.EndpointSliceLister) servedOn {
	return func(s *corev1.Service, node string) bool {
		if s.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
			return true
		}
		found, _ := lister.EndpointSlices(s.Namespace).List(labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: s.Name}))
		for _, slice := range found {
			for _, e := range slice.Endpoints {
				if e.NodeName != nil && *e.NodeName == node && (e.Conditions.Ready == nil || *e.Conditions.Ready) {
					return true
				}
			}
		}
		return false
	}
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func isExcluded(node *corev1.Node) bool {
	_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	return labelled
}

func addressesOfNode(node *corev1.Node) (addresses []netip.Addr) {
	for _, a := range node.Status.Addresses {
		if addr, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}
