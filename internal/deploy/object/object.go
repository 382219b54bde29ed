// Package object is what osctl and `kube deploy` both know of declared objects.
package object

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The kinds that are treated apart.
const (
	Namespace = "Namespace"
	CRD       = "CustomResourceDefinition"
	Secret    = "Secret"
)

// Ref names an object, in whatever version of its API.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// RefOf names an object of a manifest with the given namespace. Only the apiserver
// knows all kinds that have no namespace, so the Ref of such an object may have one.
func RefOf(o *unstructured.Unstructured, namespace string) Ref {
	ref := Ref{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Name: o.GetName()}
	if !ref.Foundation() && !ref.Is("rbac.authorization.k8s.io", "ClusterRole") && !ref.Is("rbac.authorization.k8s.io", "ClusterRoleBinding") {
		ref.Namespace = cmp.Or(o.GetNamespace(), namespace, metav1.NamespaceDefault)
	}
	return ref
}

// Is reports whether the object is of that kind.
func (r Ref) Is(group, kind string) bool { return r.Group == group && r.Kind == kind }

// IsCRD reports whether the object defines a kind.
func (r Ref) IsCRD() bool { return r.Is("apiextensions.k8s.io", CRD) }

// Foundation reports whether other objects can exist only while this one does.
func (r Ref) Foundation() bool { return r.Is("", Namespace) || r.IsCRD() }

// String is for people.
func (r Ref) String() string {
	return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// Some names the first few.
func Some(refs []Ref) string {
	const most = 5
	var names []string
	for _, ref := range refs[:min(len(refs), most)] {
		names = append(names, ref.String())
	}
	if len(refs) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(refs)-most)
	}
	return strings.Join(names, ", ")
}

// Unpack returns a manifest's objects, with their variables as they were written.
func Unpack(m document.Manifest) ([]*unstructured.Unstructured, error) {
	data, err := m.Objects.Unpack()
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// Decode reads a JSON list of objects.
func Decode(data []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	err := json.Unmarshal(data, &objects)
	return objects, err
}
