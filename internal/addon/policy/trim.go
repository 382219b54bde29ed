package policy

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// trim keeps only what a verdict needs, since every node holds every pod.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		return trimPod(o), nil
	case *corev1.Namespace:
		return &corev1.Namespace{ObjectMeta: trimHead(o.ObjectMeta)}, nil
	case *networkingv1.NetworkPolicy:
		return &networkingv1.NetworkPolicy{ObjectMeta: trimHead(o.ObjectMeta), Spec: o.Spec}, nil
	}
	return object, nil
}

func trimHead(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels}
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{ObjectMeta: trimHead(pod.ObjectMeta)}
	kept.Spec.NodeName, kept.Spec.HostNetwork, kept.Status.Phase = pod.Spec.NodeName, pod.Spec.HostNetwork, pod.Status.Phase
	// A policy that selects a pod on the host's network would put the node's own
	// traffic in the queue, etcd's included. A finished pod's address may be another's by now.
	if !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		kept.Status.PodIPs = pod.Status.PodIPs
	}
	// The library looks for named ports only in Containers, though a sidecar may have them too.
	var ports []corev1.ContainerPort
	for _, container := range pod.Spec.Containers {
		ports = append(ports, container.Ports...)
	}
	for _, container := range pod.Spec.InitContainers {
		if container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			ports = append(ports, container.Ports...)
		}
	}
	if len(ports) > 0 {
		kept.Spec.Containers = []corev1.Container{{Ports: ports}}
	}
	return kept
}

// trimmedPods keeps the library from replacing trim with a transform of its own.
type trimmedPods struct{ coreinformers.PodInformer }

func (p trimmedPods) Informer() cache.SharedIndexInformer { return fixed{p.PodInformer.Informer()} }

type fixed struct{ cache.SharedIndexInformer }

func (fixed) SetTransform(cache.TransformFunc) error { return nil }
