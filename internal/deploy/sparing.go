package deploy

import (
	"helm.sh/helm/v4/pkg/kube"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/keelson-os/keelson/internal/deploy/object"
)

// sparing is Helm's client for one release, less the deletions that would lose
// data, or hit an object that has moved to a manifest or to another release.
type sparing struct {
	*kube.Client
	pass    *pass
	release object.Ref
}

// Update deletes the originals that are not among the targets.
func (s sparing) Update(originals, targets kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	return s.Client.Update(originals.Filter(func(info *resource.Info) bool { return targets.Contains(info) || s.mayDelete(info) }), targets, options...)
}

// Delete is for hooks, and for a whole release.
func (s sparing) Delete(resources kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	if resources = resources.Filter(s.mayDelete); len(resources) == 0 {
		return &kube.Result{}, nil
	}
	return s.Client.Delete(resources, policy)
}

func (s sparing) mayDelete(info *resource.Info) bool {
	if written, err := meta.Accessor(info.Object); err == nil && written.GetAnnotations()[releasev1.HookAnnotation] != "" {
		return true
	}
	kind := info.Mapping.GroupVersionKind
	ref := object.Ref{Group: kind.Group, Kind: kind.Kind, Name: info.Name}
	if info.Namespaced() {
		ref.Namespace = info.Namespace
	}
	if s.pass.declares(ref, info.Namespaced()) {
		return false
	}
	stored, err := resource.NewHelper(info.Client, info.Mapping).Get(info.Namespace, info.Name)
	if err != nil {
		// Helm meets the same error, and reports it.
		return !holdsData(ref)
	}
	live, err := meta.Accessor(stored)
	if err != nil || releaseOf(live) != s.release {
		return false
	}
	note := live.GetAnnotations()[pruneNote]
	if holdsData(ref) && note == "" {
		s.pass.locked(func() { s.pass.kept = append(s.pass.kept, ref) })
	}
	return note == "true" || note != "false" && !holdsData(ref)
}
