package node

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
)

// The annotations in which each party notes the marks that it set.
const (
	kubeletNote      = "keelson/set-by-node"
	controlPlaneNote = "keelson/set-by-control-plane"
	// sealLabel holds a hash of controlPlaneNote. A kubelet may write any annotation
	// of its Node, and could so have an admin's taint removed as one of ours. It
	// may not write this label.
	sealLabel = corev1.LabelNamespaceNodeRestriction + "/keelson-seal"
)

// view is the part of a Node that patches depend on.
type view struct {
	UID    types.UID
	Labels map[string]string
	Taints []corev1.Taint
	// Notes holds only our annotations. It is nil if the Node has none at all.
	Notes map[string]string
}

func viewOf(n *corev1.Node) view {
	v := view{UID: n.UID, Labels: n.Labels, Taints: n.Spec.Taints}
	if len(n.Annotations) > 0 {
		v.Notes = maps.Clone(n.Annotations)
		maps.DeleteFunc(v.Notes, func(key, _ string) bool { return key != kubeletNote && key != controlPlaneNote })
	}
	return v
}

func (m marks) note() string {
	// Nothing in marks can fail to encode.
	data, _ := json.Marshal(m)
	return string(data)
}

func seal(note string) string {
	sum := sha256.Sum256([]byte(note))
	return hex.EncodeToString(sum[:16])
}

// noted returns the marks that a party last set. A note that someone spoilt counts as none.
func (v view) noted(key string) (m marks, ok bool) {
	note := v.Notes[key]
	if key == controlPlaneNote && v.Labels[sealLabel] != seal(note) || json.Unmarshal([]byte(note), &m) != nil {
		return marks{}, false
	}
	return m, true
}

// kubeletPatch returns what gives the Node the labels that it sets by itself.
func kubeletPatch(v view, want marks) []kubeapi.Op {
	old, ok := v.noted(kubeletNote)
	if !ok && len(want.Labels) == 0 {
		return nil
	}
	return guarded(v, kubeletNote, want.note(), labelOps(v.Labels, old.Labels, want.Labels))
}

// controlPlanePatch returns what gives the Node its other labels and its taints.
// It returns nothing for marks older than the Node's: a control plane that has lost
// etcd still reaches the other apiservers, and would undo the work of the rest.
func controlPlanePatch(v view, want marks) []kubeapi.Op {
	old, _ := v.noted(controlPlaneNote)
	if old.Generation > want.Generation {
		return nil
	}
	note := want.note()
	labels := map[string]string{}
	maps.Copy(labels, want.Labels)
	labels[sealLabel] = seal(note)
	return guarded(v, controlPlaneNote, note, append(labelOps(v.Labels, old.Labels, labels), taintOps(v.Taints, old.Taints, want.Taints)...))
}

// guarded adds the note to ops, and has them apply only to the Node and the note
// that they were computed from.
func guarded(v view, key, note string, ops []kubeapi.Op) []kubeapi.Op {
	old, had := v.Notes[key]
	if len(ops) == 0 && old == note {
		return nil
	}
	const annotations = "/metadata/annotations"
	path := annotations + "/" + kubeapi.Escape(key)
	guards := []kubeapi.Op{{Op: "test", Path: "/metadata/uid", Value: v.UID}}
	switch {
	case v.Notes == nil:
		guards = append(guards, newMap(annotations)...)
	case had:
		guards = append(guards, kubeapi.Op{Op: "test", Path: path, Value: old})
	default:
		guards = append(guards, kubeapi.Op{Op: "test", Path: path})
	}
	return slices.Concat(guards, ops, []kubeapi.Op{{Op: "add", Path: path, Value: note}})
}

// newMap makes a map, unless someone else has since.
func newMap(path string) []kubeapi.Op {
	return []kubeapi.Op{{Op: "test", Path: path}, {Op: "add", Path: path, Value: struct{}{}}}
}

// labelOps removes a dropped label only while it has the value that we gave it.
func labelOps(have, old, want map[string]string) (ops []kubeapi.Op) {
	const labels = "/metadata/labels"
	if len(have) == 0 && len(want) > 0 {
		ops = newMap(labels)
	}
	for _, key := range slices.Sorted(maps.Keys(old)) {
		_, kept := want[key]
		if value, ok := have[key]; ok && !kept && value == old[key] {
			path := labels + "/" + kubeapi.Escape(key)
			ops = append(ops, kubeapi.Op{Op: "test", Path: path, Value: value}, kubeapi.Op{Op: "remove", Path: path})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, ok := have[key]; !ok || value != want[key] {
			ops = append(ops, kubeapi.Op{Op: "add", Path: labels + "/" + kubeapi.Escape(key), Value: want[key]})
		}
	}
	return ops
}

// taintOps replaces the whole list, since a JSON patch knows its items only by position.
func taintOps(have, old, want []corev1.Taint) []kubeapi.Op {
	// A Node has at most one taint for each key and effect.
	next := slices.DeleteFunc(slices.Clone(have), func(t corev1.Taint) bool {
		displaced := slices.ContainsFunc(want, func(w corev1.Taint) bool { return w.MatchTaint(&t) })
		return !hasTaint(want, t) && (displaced || hasTaint(old, t))
	})
	changed := len(next) != len(have)
	for _, t := range want {
		if !hasTaint(next, t) {
			next, changed = append(next, t), true
		}
	}
	if !changed {
		return nil
	}
	test := kubeapi.Op{Op: "test", Path: "/spec/taints"}
	if len(have) > 0 {
		test.Value = have
	}
	return []kubeapi.Op{test, {Op: "add", Path: test.Path, Value: next}}
}

func hasTaint(taints []corev1.Taint, t corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&t) && other.Value == t.Value })
}
