package node

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

type pairs = map[string]string

var worker = config.Roles{config.RoleWorker}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// applyJSON patches as the apiserver does, with the same library.
func applyJSON(n *corev1.Node, patch []byte) (*corev1.Node, error) {
	data, err := must(jsonpatch.DecodePatch(patch)).Apply(must(json.Marshal(n)))
	if err != nil {
		return n, err
	}
	var out corev1.Node
	return &out, json.Unmarshal(data, &out)
}

func apply(n *corev1.Node, ops []kubeapi.Op) (*corev1.Node, error) {
	return applyJSON(n, must(json.Marshal(append([]kubeapi.Op{}, ops...))))
}

// converge applies both parties' patches.
func converge(n *corev1.Node, generation uint64, spec config.Node) *corev1.Node {
	n = must(apply(n, kubeletPatch(viewOf(n), kubeletMarks(spec.Labels))))
	return must(apply(n, controlPlanePatch(viewOf(n), controlPlaneMarks(generation, spec.Roles, spec.Labels, spec.Taints))))
}

func bare(labels pairs, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", UID: "uid", Labels: labels}, Spec: corev1.NodeSpec{Taints: taints}}
}

// shown lists a Node's labels and then its taints.
func shown(n *corev1.Node) []string {
	var out []string
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		if key != sealLabel {
			out = append(out, key+"="+n.Labels[key])
		}
	}
	for _, t := range n.Spec.Taints {
		out = append(out, t.ToString())
	}
	return out
}

func TestPatches(t *testing.T) {
	const role = "node-role.kubernetes.io/"
	theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: metav1.Unix(9, 0).Time}}
	for name, c := range map[string]struct {
		node    *corev1.Node
		configs []config.Node
		want    []string
	}{
		"a bare Node": {
			bare(nil), []config.Node{{Roles: worker, Labels: pairs{"a/b": "c"}, Taints: pairs{"gpu": "yes:NoSchedule"}}},
			[]string{"a/b=c", role + "worker=", "gpu=yes:NoSchedule"},
		},
		"no worker": {
			bare(nil), []config.Node{{Roles: config.Roles{config.RoleControlPlane}}},
			[]string{role + "control-plane=", role + "control-plane:NoSchedule"},
		},
		"roles change": {
			bare(nil), []config.Node{{Roles: config.Roles{config.RoleControlPlane}}, {Roles: worker}},
			[]string{role + "worker="},
		},
		"only ours are dropped": {
			bare(pairs{"theirs": "1", role + "theirs": ""}, theirs),
			[]config.Node{{Roles: worker, Labels: pairs{"zone": "a", "k8s.io/x": ""}, Taints: pairs{"gpu": "NoSchedule"}}, {Roles: worker}},
			[]string{role + "theirs=", role + "worker=", "theirs=1", "theirs:NoExecute"},
		},
		"values and effects change": {
			bare(nil),
			[]config.Node{
				{Roles: worker, Labels: pairs{"zone": "a"}, Taints: pairs{"a": "1:NoSchedule", "b": "NoSchedule"}},
				{Roles: worker, Labels: pairs{"zone": "b"}, Taints: pairs{"a": "2:NoSchedule", "b": "NoExecute"}},
			},
			[]string{role + "worker=", "zone=b", "a=2:NoSchedule", "b:NoExecute"},
		},
	} {
		n := c.node
		for i, spec := range c.configs {
			n = converge(n, uint64(i+1), spec)
		}
		if got := shown(n); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOlderRecordUndoesNothing(t *testing.T) {
	n := converge(bare(nil), 2, config.Node{Roles: worker, Taints: pairs{"new": "NoSchedule"}})
	if ops := controlPlanePatch(viewOf(n), controlPlaneMarks(1, worker, nil, nil)); ops != nil {
		t.Errorf("got %+v", ops)
	}
}

func TestAnAlteredNoteRemovesNothing(t *testing.T) {
	admins := corev1.Taint{Key: "quarantine", Effect: corev1.TaintEffectNoSchedule}
	n := converge(bare(nil, admins), 1, config.Node{Roles: worker})
	n.Annotations[controlPlaneNote] = marks{Version: marksVersion, Taints: []corev1.Taint{admins}}.note()
	if n = converge(n, 1, config.Node{Roles: worker}); !hasTaint(n.Spec.Taints, admins) {
		t.Errorf("got %q", shown(n))
	}
}

func TestKubeletMaySet(t *testing.T) {
	allowed := append(kubeletapis.KubeletLabels(), "zone", "kubernetes.io", "example.com/a", "notk8s.io/a", "node.kubernetes.io/a", "x.kubelet.kubernetes.io/a")
	for _, label := range append(allowed, sealLabel, roleLabelPrefix+"a", "kubernetes.io/a", "x.k8s.io/a", "xnode.kubernetes.io/a") {
		if got := kubeletMaySet(label); got != slices.Contains(allowed, label) {
			t.Errorf("%s: got %t", label, got)
		}
	}
}

// A stranger's keys start with "their", and may change between the look and the patch.
func TestPatchesConvergeAndSpareStrangers(t *testing.T) {
	labels := rapid.MapOf(rapid.SampledFrom([]string{"a", "x.io/b", "k8s.io/c", "node.kubernetes.io/d"}), rapid.SampledFrom([]string{"", "1", "2"}))
	taints := rapid.MapOf(rapid.SampledFrom([]string{"a", "x.io/b"}), rapid.SampledFrom([]string{"NoSchedule", "1:NoSchedule", "1:NoExecute"}))
	roles := rapid.SampledFrom([]config.Roles{worker, {config.RoleControlPlane}, config.AllRoles()})
	rapid.Check(t, func(t *rapid.T) {
		n, strangers := bare(nil), bare(nil)
		for generation := range uint64(rapid.IntRange(1, 6).Draw(t, "configs")) {
			spec := config.Node{Roles: roles.Draw(t, "roles"), Labels: labels.Draw(t, "labels"), Taints: taints.Draw(t, "taints")}
			want := controlPlaneMarks(generation, spec.Roles, spec.Labels, spec.Taints)
			late := [][]kubeapi.Op{kubeletPatch(viewOf(n), kubeletMarks(spec.Labels)), controlPlanePatch(viewOf(n), want)}
			for _, change := range rapid.SliceOfNDistinct(rapid.IntRange(0, 2), 0, 3, rapid.ID).Draw(t, "strangers") {
				meddle(n, change, fmt.Sprint("their", generation))
				meddle(strangers, change, fmt.Sprint("their", generation))
			}
			// Each comes twice, as from two control planes. Any may fail its tests.
			for _, ops := range slices.Concat(late, late) {
				n, _ = apply(n, ops)
			}
			n = converge(n, generation, spec)

			fresh := converge(strangers.DeepCopy(), generation, spec)
			if got, want := slices.Sorted(slices.Values(shown(n))), slices.Sorted(slices.Values(shown(fresh))); !slices.Equal(got, want) {
				t.Fatalf("with its history the Node shows %q, and without %q", got, want)
			}
			for _, mark := range slices.Concat(shown(strangers), shown(bare(spec.Labels, want.Taints...))) {
				if !slices.Contains(shown(n), mark) {
					t.Fatalf("%s is not among %q", mark, shown(n))
				}
			}
			for key := range strangers.Annotations {
				if _, ok := n.Annotations[key]; !ok {
					t.Fatalf("annotation %s is gone", key)
				}
			}
			if ops := append(kubeletPatch(viewOf(n), kubeletMarks(spec.Labels)), controlPlanePatch(viewOf(n), want)...); ops != nil {
				t.Fatalf("a second pass would patch %+v", ops)
			}
		}
	})
}

func meddle(n *corev1.Node, change int, key string) {
	switch change {
	case 0:
		metav1.SetMetaDataLabel(&n.ObjectMeta, key, "1")
	case 1:
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, "1")
	default:
		n.Spec.Taints = append(slices.Clone(n.Spec.Taints), corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
}

func TestAPatchMissesTheNextNodeOfThatName(t *testing.T) {
	next := bare(nil)
	next.UID = "next"
	if got, err := apply(next, controlPlanePatch(viewOf(bare(nil)), controlPlaneMarks(1, worker, nil, nil))); err == nil || !reflect.DeepEqual(got, next) {
		t.Errorf("got %+v, %v", got, err)
	}
}
