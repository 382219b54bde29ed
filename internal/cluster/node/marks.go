package node

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	roleLabelPrefix = "node-role.kubernetes.io/"
	// marksVersion is that of the annotations' format.
	marksVersion = 1
)

// marks are the labels and taints that one party puts on a Node.
type marks struct {
	Version int `json:"version"`
	// Generation is that of the settings which the control plane's marks come from.
	Generation uint64            `json:"generation,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Taints     []corev1.Taint    `json:"taints,omitempty"`
}

// kubeletMarks are those that a node sets by itself.
func kubeletMarks(labels map[string]string) marks {
	m := marks{Version: marksVersion, Labels: map[string]string{}}
	for key, value := range labels {
		// The kubelet would put these back, without end.
		if kubeletMaySet(key) && key != corev1.LabelOSStable && key != corev1.LabelArchStable {
			m.Labels[key] = value
		}
	}
	return m
}

// controlPlaneMarks are all the others.
func controlPlaneMarks(generation uint64, roles config.Roles, labels, taints map[string]string) marks {
	m := marks{Version: marksVersion, Generation: generation, Labels: map[string]string{}, Taints: Taints(roles, taints)}
	for _, role := range roles {
		m.Labels[roleLabelPrefix+string(role)] = ""
	}
	for key, value := range labels {
		if !kubeletMaySet(key) {
			m.Labels[key] = value
		}
	}
	return m
}

// Taints returns, by key, the taints of a node with these roles and these taints
// in its config, which maps a key to "Effect" or "value:Effect".
func Taints(roles config.Roles, configured map[string]string) []corev1.Taint {
	all := map[string]string{}
	if !roles.Has(config.RoleWorker) {
		all[roleLabelPrefix+string(config.RoleControlPlane)] = string(corev1.TaintEffectNoSchedule)
	}
	maps.Copy(all, configured)
	var taints []corev1.Taint
	for _, key := range slices.Sorted(maps.Keys(all)) {
		value, effect, ok := strings.Cut(all[key], ":")
		if !ok {
			value, effect = "", value
		}
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return taints
}

// kubeletMaySet is the rule of the NodeRestriction admission plugin.
func kubeletMaySet(label string) bool {
	prefix, _, ok := strings.Cut(label, "/")
	under := func(domain string) bool { return ok && strings.HasSuffix("."+prefix, "."+domain) }
	if !under("kubernetes.io") && !under("k8s.io") {
		return true
	}
	return under(corev1.LabelNamespaceSuffixKubelet) || under(corev1.LabelNamespaceSuffixNode) || slices.Contains([]string{
		corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
		corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
		corev1.LabelInstanceType, corev1.LabelInstanceTypeStable,
	}, label)
}
