package deploy

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/keelson-os/keelson/internal/deploy/object"
)

const (
	removal = "removal of what is no longer declared"
	// pruneNote on an object is "false" to keep it, and "true" to delete it whatever it holds.
	pruneNote = "keelson/prune"
	// finalizing is how long an operator gets to clean up after its objects, before it may go itself.
	finalizing = 30 * time.Second
)

// prune removes custom objects, then other objects and releases, and last the namespaces and CRDs.
func (p *pass) prune(ctx context.Context, stale []object.Ref) error {
	stage := func(ref object.Ref) int {
		if isRelease(ref) {
			return 0
		}
		return rank(ref)
	}
	stale = slices.SortedStableFunc(slices.Values(stale), func(a, b object.Ref) int { return stage(b) - stage(a) })
	var errs []error
	var going []object.Ref
	for _, ref := range stale {
		if p.removed[ref] {
			continue
		}
		if stage(ref) < custom {
			p.awaitGone(ctx, going)
			going = nil
		}
		deleted, err := p.remove(ctx, ref)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", ref, err))
			continue
		}
		if p.locked(func() { p.removed[ref] = true }); deleted {
			slog.Info("removed", "object", ref.String())
		}
		if deleted && stage(ref) == custom {
			going = append(going, ref)
		}
	}
	return firstOf(errs)
}

func (p *pass) awaitGone(ctx context.Context, refs []object.Ref) {
	there := func(ref object.Ref) bool {
		collection, _, err := p.collection(ref)
		if err == nil {
			_, err = collection.Get(ctx, ref.Name, metav1.GetOptions{})
		}
		return err == nil
	}
	for began := time.Now(); slices.ContainsFunc(refs, there) && time.Since(began) < finalizing; {
		if !sleep(ctx, poll) {
			return
		}
	}
}

// remove returns no error if ref is no longer this process's concern, be it deleted or not.
func (p *pass) remove(ctx context.Context, ref object.Ref) (deleted bool, err error) {
	var failing []string
	if p.locked(func() { failing = slices.Sorted(maps.Keys(p.uninstalled)) }); len(failing) > 0 {
		return false, fmt.Errorf("it stays until chart %s, which may be meant to replace it, is installed", failing[0])
	}
	if isRelease(ref) {
		return true, p.uninstall(ctx, ref)
	}
	collection, namespaced, err := p.collection(ref)
	if meta.IsNoMatchError(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	live, err := collection.Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return false, unlessGone(err)
	}
	_, inChart := p.once[releaseOf(live)]
	if inChart || live.GetAnnotations()[ownerNote] == "" || p.declares(ref, namespaced) {
		return false, nil
	}
	if keep, err := p.keeps(ctx, live); keep || err != nil {
		return false, err
	}
	return true, unlessGone(collection.Delete(ctx, ref.Name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
	}))
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// holdsData reports whether deleting an object of the kind can take with it what was never declared.
func holdsData(ref object.Ref) bool {
	return ref.Foundation() || ref.Is("", "PersistentVolumeClaim") || ref.Is("", "PersistentVolume") || ref.Is("", "Node")
}

// keeps reports whether an object of a manifest has to stay. A namespace or a CRD may go if it is empty.
func (p *pass) keeps(ctx context.Context, live *unstructured.Unstructured) (keep bool, err error) {
	ref := liveRef(live)
	switch note := live.GetAnnotations()[pruneNote]; {
	case note == "false", note == "true":
		return note == "false", nil
	case ref.Is("", object.Namespace):
		keep, err = p.occupied(ctx, ref.Name)
	case ref.IsCRD() && len(p.job.Deploy.Charts) > 0:
		// It may have moved into a chart's crds folder, which leaves no mark on it.
		keep = true
	case ref.IsCRD():
		keep, err = p.instantiated(ctx, live)
	default:
		keep = holdsData(ref)
	}
	if keep && err == nil {
		p.locked(func() { p.kept = append(p.kept, ref) })
	}
	return keep, err
}

func liveRef(o *unstructured.Unstructured) object.Ref {
	return object.Ref{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (p *pass) instantiated(ctx context.Context, crd *unstructured.Unstructured) (bool, error) {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	collection, _, err := p.collection(object.Ref{Group: group, Kind: kind})
	if meta.IsNoMatchError(err) {
		// Objects may be stored of a kind that is not served.
		return true, nil
	} else if err != nil {
		return false, err
	}
	list, err := collection.List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil && len(list.Items) > 0, err
}

// occupied reports whether a namespace holds anything that would not go by itself, or is still needed.
func (p *pass) occupied(ctx context.Context, namespace string) (bool, error) {
	if slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}, namespace) ||
		slices.ContainsFunc(slices.Collect(maps.Keys(p.once)), func(ref object.Ref) bool { return ref.Namespace == namespace }) {
		return true, nil
	}
	lists, err := p.discovery.ServerPreferredNamespacedResources()
	if failed, partly := discovery.GroupDiscoveryFailedErrorGroups(err); partly {
		// Metrics are not stored, and their server may well be down.
		maps.DeleteFunc(failed, func(version schema.GroupVersion, _ error) bool { return version.Group == "metrics.k8s.io" })
		if len(failed) > 0 {
			return true, nil
		}
	} else if err != nil {
		return false, err
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists))
	if err != nil {
		return false, err
	}
	for resource := range resources {
		list, err := p.dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if unlessGone(err) != nil || err == nil && slices.ContainsFunc(list.Items, lasting) {
			return err == nil, err
		}
	}
	return false, nil
}

// lasting is false for what Kubernetes puts in a namespace by itself, and for what goes with its owner.
func lasting(o unstructured.Unstructured) bool {
	switch ref := liveRef(&o); {
	case holdsData(ref):
		return o.GetDeletionTimestamp() == nil
	case ref.Is("", "ServiceAccount") && ref.Name == "default", ref.Is("", "ConfigMap") && ref.Name == "kube-root-ca.crt":
		return false
	case ref.Is("", "Event"), ref.Is("events.k8s.io", "Event"), ref.Is("", "Endpoints"), ref.Is("coordination.k8s.io", "Lease"):
		return false
	}
	// Any other owner may be outside the namespace, and stay.
	return o.GetDeletionTimestamp() == nil && !slices.ContainsFunc(o.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.APIVersion == "apps/v1" || owner.APIVersion == "batch/v1" || owner.APIVersion == "v1" && owner.Kind == "Service"
	})
}
