package loadbalancer

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// port is written as in 443/TCP.
type port string

func portAt(number int32, protocol corev1.Protocol) port {
	return port(fmt.Sprintf("%d/%s", number, protocol))
}

// ownPorts are at the nodes' addresses. kube-proxy would give them to any Service that listed those.
var ownPorts = map[port]string{
	"2379/TCP": "etcd", "2380/TCP": "etcd", "6443/TCP": "the apiserver", "9345/TCP": "the machine API",
	"10250/TCP": "the kubelet", "10256/TCP": "kube-proxy", "68/UDP": "DHCP", "546/UDP": "DHCP",
	"8472/UDP": "the pod network", "51820/UDP": "the pod network", "51821/UDP": "the pod network",
}

const portAdvice = "use another port, or give Services addresses of their own with addons.loadBalancer.pool."

// standing orders the Services that want one port, before their age does.
type standing int

const (
	// serving has all its ports already.
	serving standing = iota
	// admitted has had ports, but wants another or lacks a node.
	admitted
	newcomer
)

func standingOf(s *corev1.Service) standing {
	if reason := reasonOf(s); reason != onNodes && reason != noReadyNode {
		return newcomer
	}
	ingress := s.Status.LoadBalancer.Ingress
	if len(ingress) == 0 || slices.ContainsFunc(portsOf(s), func(p corev1.PortStatus) bool { return !slices.Contains(ingress[0].Ports, p) }) {
		return admitted
	}
	return serving
}

// ports shares out the nodes' addresses. A Service gets all its ports or none.
type ports struct {
	view
	nodePorts map[port]*corev1.Service
	holders   map[familyPort]*corev1.Service
	// external has the Services that name an address in their externalIPs.
	external map[addressPort][]*corev1.Service
}

type addressPort struct {
	addr netip.Addr
	port port
}

type familyPort struct {
	family corev1.IPFamily
	port   port
}

func (v view) newPorts() ports {
	p := ports{view: v, nodePorts: map[port]*corev1.Service{}, holders: map[familyPort]*corev1.Service{}, external: map[addressPort][]*corev1.Service{}}
	for _, s := range v.services {
		p.nodePorts[portAt(s.Spec.HealthCheckNodePort, corev1.ProtocolTCP)] = s
		for _, at := range s.Spec.Ports {
			p.nodePorts[portAt(at.NodePort, at.Protocol)] = s
			for _, addr := range externalIPsOf(s) {
				key := addressPort{addr, portAt(at.Port, at.Protocol)}
				p.external[key] = append(p.external[key], s)
			}
		}
	}
	return p
}

func (p ports) decide(s *corev1.Service) *verdict {
	wanted, refusal := requested(s)
	if refusal != nil {
		return refusal
	}
	for _, addr := range wanted {
		if !slices.ContainsFunc(p.nodes, func(n *corev1.Node) bool { return slices.Contains(p.addressesOfNode(n), addr) }) {
			return pending(unavailable, "It asks for %.60s, which is no node's address; put that in addons.loadBalancer.pool, or ask for none.", addr)
		}
	}
	addresses, refusal := p.addresses(s, wanted)
	if refusal != nil {
		return refusal
	}
	if refusal := p.claim(s); refusal != nil {
		return refusal
	}
	if len(addresses) > 0 {
		return &verdict{addresses: addresses, reason: onNodes, message: "It answers at the nodes' addresses."}
	}
	if s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		return pending(noReadyNode, "Its externalTrafficPolicy is Local, and it has no ready pod on a node that may serve it.")
	}
	return pending(noReadyNode, "No node that may serve it is Ready and free of the label %s.", corev1.LabelNodeExcludeBalancers)
}

func (p ports) claim(s *corev1.Service) *verdict {
	claims := map[familyPort]*corev1.Service{}
	for _, spec := range s.Spec.Ports {
		at := portAt(spec.Port, spec.Protocol)
		if owner := ownPorts[at]; owner != "" {
			return pending(portReserved, "Port %s of the nodes belongs to %s; %s", at, owner, portAdvice)
		}
		if other := p.nodePorts[at]; other != nil && other != s && standingOf(s) != serving {
			return pending(portInUse, "Port %s of the nodes is a NodePort of the Service %s; %s", at, nameOf(other), portAdvice)
		}
		for _, family := range s.Spec.IPFamilies {
			if other := p.holders[familyPort{family, at}]; other != nil {
				return pending(portInUse, "Port %s of the nodes is taken by the Service %s; %s", at, nameOf(other), portAdvice)
			}
			claims[familyPort{family, at}] = s
		}
	}
	maps.Copy(p.holders, claims)
	return nil
}

// addresses leaves out those that have an obstacle, and refuses only if all have.
// So what one node says of itself costs a Service no other node.
func (p ports) addresses(s *corev1.Service, wanted map[corev1.IPFamily]netip.Addr) (addresses []netip.Addr, refusal *verdict) {
	open := false
	for _, node := range p.nodes {
		serves := isReady(node) && !isExcluded(node) && p.servedOn(s, node.Name)
		for _, addr := range p.addressesOfNode(node) {
			if only, asked := wanted[familyOf(addr)]; !slices.Contains(s.Spec.IPFamilies, familyOf(addr)) || (asked && only != addr) {
				continue
			}
			if obstacle := p.obstacle(s, node, addr); obstacle != nil {
				refusal = cmp.Or(refusal, obstacle)
				continue
			}
			if open = true; serves {
				addresses = append(addresses, addr)
			}
		}
	}
	if !open {
		return nil, refusal
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), nil
}

// obstacle says what has one of the Service's ports at this address alone.
func (p ports) obstacle(s *corev1.Service, node *corev1.Node, addr netip.Addr) *verdict {
	for _, spec := range s.Spec.Ports {
		at := portAt(spec.Port, spec.Protocol)
		if at == portAt(node.Status.DaemonEndpoints.KubeletEndpoint.Port, corev1.ProtocolTCP) {
			return pending(portReserved, "Port %s of the nodes belongs to the kubelet; %s", at, portAdvice)
		}
		for _, other := range p.external[addressPort{addr, at}] {
			if other != s {
				return pending(portInUse, "Port %s of %s is taken by the externalIPs of the Service %s; %s", at, addr, nameOf(other), portAdvice)
			}
		}
	}
	return nil
}
