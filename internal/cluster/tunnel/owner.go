package tunnel

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// pod is what decides whose an address is.
type pod struct {
	node string
	// ips is empty once the pod has finished. Its status still shows them, but they
	// are free for the next pod.
	ips []netip.Addr
	// A host-network pod shares its node's IPs, and owns only the ports it declares.
	hostNetwork bool
	ports       []uint16
	terminating bool
	// since is when the pod last got its network, in Unix seconds.
	since int64
}

func keepPod(p *corev1.Pod) pod {
	if p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed {
		return pod{}
	}
	kept := pod{node: p.Spec.NodeName, hostNetwork: p.Spec.HostNetwork, terminating: p.DeletionTimestamp != nil, since: p.CreationTimestamp.Unix()}
	for _, address := range p.Status.PodIPs {
		if ip, err := netip.ParseAddr(address.IP); err == nil {
			kept.ips = append(kept.ips, ip.Unmap())
		}
	}
	for _, condition := range p.Status.Conditions {
		if condition.Type == corev1.PodReadyToStartContainers && condition.Status == corev1.ConditionTrue {
			kept.since = condition.LastTransitionTime.Unix()
		}
	}
	if kept.hostNetwork {
		kept.ports = declaredPorts(p.Spec)
	}
	return kept
}

func declaredPorts(spec corev1.PodSpec) []uint16 {
	var ports []uint16
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, port := range container.Ports {
			if cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
				ports = append(ports, uint16(port.ContainerPort))
			}
		}
	}
	return ports
}

// owner finds the pod that has an address. It looks at the pods that exist and
// keeps no table by IP, so no pod's deletion can take away another's entry.
func owner(pods map[string]pod, address netip.AddrPort) (best pod, found bool) {
	for _, p := range pods {
		claims := slices.Contains(p.ips, address.Addr()) && (!p.hostNetwork || slices.Contains(p.ports, address.Port()))
		if claims && (!found || p.outranks(best)) {
			best, found = p, true
		}
	}
	return best, found
}

// outranks settles two claims, as when a node died before it could report that
// its pod had ended. The order is total, so every control plane picks alike.
func (p pod) outranks(other pod) bool {
	if p.terminating != other.terminating {
		return other.terminating
	}
	return cmp.Or(cmp.Compare(p.since, other.since), cmp.Compare(p.node, other.node)) > 0
}
