package loadbalancer

import (
	"crypto/sha256"
	"fmt"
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
// cluster which has one is not renumbered. That provider may keep our condition.
func ours(s *corev1.Service) bool {
	if s.Spec.Type != corev1.ServiceTypeLoadBalancer || s.Spec.LoadBalancerClass != nil {
		return false
	}
	ingress, condition := s.Status.LoadBalancer.Ingress, meta.FindStatusCondition(s.Status.Conditions, conditionType)
	return len(ingress) == 0 || (condition != nil && strings.HasSuffix(condition.Message, seal(ingress)))
}

// seal ends the condition's message, and stands for the addresses that were written with it.
// A release that changed it would disown the Services of the one before.
func seal(ingress []corev1.LoadBalancerIngress) string {
	var written []byte
	for _, i := range ingress {
		written = fmt.Appendf(written, "%s %s\n", i.IP, i.Hostname)
	}
	return fmt.Sprintf(" (addresses v1:%.8x)", sha256.Sum256(written))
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

func externalIPsOf(s *corev1.Service) (addresses []netip.Addr) {
	for _, text := range s.Spec.ExternalIPs {
		if addr, err := netip.ParseAddr(text); err == nil {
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

// addressesOfNode drops those that no node can have. A worker writes its own status,
// and kube-proxy would give a Service the traffic to any address that it listed.
func (v view) addressesOfNode(node *corev1.Node) (addresses []netip.Addr) {
	for _, a := range node.Status.Addresses {
		addr, _ := netip.ParseAddr(a.Address)
		inside := slices.ContainsFunc(v.inner, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
		if a.Type == corev1.NodeInternalIP && addr.IsGlobalUnicast() && !addr.Is4In6() && addr.Zone() == "" && !inside {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}
