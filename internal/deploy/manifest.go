package deploy

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelson-os/keelson/internal/deploy/object"
)

const (
	// ownerNote names the manifest of an object. Nothing without it is ever deleted.
	ownerNote = "keelson/manifest"
	// establishing is how long new kinds get before anything else is applied. An apiserver of several takes 5 seconds.
	establishing = 15 * time.Second
)

// lay applies the namespaces and CRDs of all manifests, and waits for the new kinds: a
// chart may look for one, and leave things out without it. Each failure comes again later.
func (p *pass) lay(ctx context.Context) {
	var kinds []schema.GroupKind
	for manifest, objects := range p.objects {
		for _, o := range objects {
			if ref := object.RefOf(o, ""); ref.Foundation() && !p.isDone(ref) && p.applyObject(ctx, manifest, o) == nil && ref.IsCRD() {
				group, _, _ := unstructured.NestedString(o.Object, "spec", "group")
				kind, _, _ := unstructured.NestedString(o.Object, "spec", "names", "kind")
				kinds = append(kinds, schema.GroupKind{Group: group, Kind: kind})
			}
		}
	}
	unknown := func(kind schema.GroupKind) bool { _, err := p.mapper.RESTMapping(kind); return err != nil }
	for began := time.Now(); slices.ContainsFunc(kinds, unknown) && time.Since(began) < establishing && sleep(ctx, poll/4); {
		p.mapper.Reset()
	}
}

// applyManifest goes on past an object that fails.
func (p *pass) applyManifest(ctx context.Context, manifest string) error {
	m := p.job.Deploy.Manifests[manifest]
	left := slices.DeleteFunc(slices.Clone(p.objects[manifest]), func(o *unstructured.Unstructured) bool { return p.isDone(object.RefOf(o, m.Namespace)) })
	if len(left) == 0 {
		return nil
	}
	if err := p.ensureNamespace(ctx, m.Namespace); err != nil {
		return err
	}
	var errs []error
	for _, o := range left {
		if err := p.applyObject(ctx, manifest, o); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", object.RefOf(o, m.Namespace), explain(o, err)))
		}
	}
	return firstOf(errs)
}

func (p *pass) applyObject(ctx context.Context, manifest string, written *unstructured.Unstructured) error {
	m := p.job.Deploy.Manifests[manifest]
	ref := object.RefOf(written, m.Namespace)
	collection, namespaced, err := p.collection(ref, written.GroupVersionKind().Version)
	if err != nil {
		return err
	}
	o, err := p.fill(written)
	if err != nil {
		return err
	}
	if o.SetNamespace(ref.Namespace); !namespaced {
		o.SetNamespace("")
	}
	if m.Once {
		_, err = collection.Create(ctx, o, metav1.CreateOptions{FieldManager: name, FieldValidation: metav1.FieldValidationStrict})
	} else if err = annotate(o, manifest); err == nil {
		_, err = collection.Apply(ctx, ref.Name, o, metav1.ApplyOptions{FieldManager: name, Force: true})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	p.locked(func() { p.done[ref] = true })
	return nil
}

// annotate leaves the other annotations as they are, so that the apiserver refuses one that is no text.
func annotate(o *unstructured.Unstructured, manifest string) error {
	if notes, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations"); notes == nil {
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations")
	}
	return unstructured.SetNestedField(o.Object, manifest, "metadata", "annotations", ownerNote)
}

// fill returns a copy of an object with the values of its variables.
func (d *declared) fill(written *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	data, err := written.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if data, err = d.expand(data); err != nil {
		return nil, err
	}
	o := new(unstructured.Unstructured)
	if err = o.UnmarshalJSON(data); err == nil && object.RefOf(o, "").Is("", object.Secret) {
		encodeSecret(o, written)
	}
	return o, err
}

// encodeSecret encodes the data that came from variables, and moves stringData there too.
// That field is never stored, so an apply could not take out a key that it once had.
func encodeSecret(o, written *unstructured.Unstructured) {
	asWritten, _ := written.Object["data"].(map[string]any)
	data, _ := o.Object["data"].(map[string]any)
	if data == nil {
		data = map[string]any{}
	}
	for key, value := range data {
		if text, ok := value.(string); ok && asWritten[key] != value {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
		}
	}
	texts, _ := o.Object["stringData"].(map[string]any)
	for key, value := range texts {
		if text, ok := value.(string); ok {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
			delete(texts, key)
		}
	}
	if len(texts) == 0 {
		delete(o.Object, "stringData")
	}
	if len(data) > 0 {
		o.Object["data"] = data
	}
}

// explain puts the two commonest refusals in plain words.
func explain(o *unstructured.Unstructured, err error) error {
	if meta.IsNoMatchError(err) {
		text := fmt.Sprintf("the cluster has no such kind in %s; check apiVersion and kind, or declare its CRD", o.GetAPIVersion())
		// Kubernetes' own groups have no dot, and no CRD can add to them.
		if !strings.Contains(o.GroupVersionKind().Group, ".") {
			return worded{text: text}
		}
		return worded{text, err}
	}
	if _, rest, found := strings.Cut(err.Error(), "failed to create typed patch object"); found {
		_, fields, _ := strings.Cut(rest, "): ")
		return worded{text: fields}
	}
	return err
}
