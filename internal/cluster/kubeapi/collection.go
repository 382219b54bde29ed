package kubeapi

import (
	"context"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pageSize bounds the memory that a list takes while it is decoded.
const pageSize = "200"

// Collection names the objects of one type that match a field selector.
type Collection[T any] struct {
	Path string
	// Selector is like "spec.nodeName=w1". An empty one matches all.
	Selector string
	// Labels is a label selector that the objects must match too.
	Labels string
	// Meta finds an object's metadata.
	Meta func(*T) *metav1.ObjectMeta
}

// Nodes names the Nodes that match a field selector.
func Nodes(selector string) Collection[corev1.Node] {
	return Collection[corev1.Node]{Path: "/api/v1/nodes", Selector: selector, Meta: func(n *corev1.Node) *metav1.ObjectMeta { return &n.ObjectMeta }}
}

// Pods names the Pods, of all namespaces, that match a field selector.
func Pods(selector string) Collection[corev1.Pod] {
	return Collection[corev1.Pod]{Path: "/api/v1/pods", Selector: selector, Meta: func(p *corev1.Pod) *metav1.ObjectMeta { return &p.ObjectMeta }}
}

// NodePath returns the path of a Node.
func NodePath(name string) string { return "/api/v1/nodes/" + url.PathEscape(name) }

// PodPath returns the path of a Pod.
func PodPath(namespace, name string) string {
	return "/api/v1/namespaces/" + url.PathEscape(namespace) + "/pods/" + url.PathEscape(name)
}

func (in Collection[T]) url(query url.Values) string {
	if in.Selector != "" {
		query.Set("fieldSelector", in.Selector)
	}
	if in.Labels != "" {
		query.Set("labelSelector", in.Labels)
	}
	return in.Path + "?" + query.Encode()
}

// List returns the collection's objects.
func List[T any](ctx context.Context, c *Client, in Collection[T]) ([]T, error) {
	var all []T
	_, err := each(ctx, c, in, func(object *T) { all = append(all, *object) })
	return all, err
}

// each visits the objects, and returns the version from which to watch them.
func each[T any](ctx context.Context, c *Client, in Collection[T], visit func(*T)) (version string, err error) {
	for query := (url.Values{"limit": {pageSize}}); ; {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		if err := c.Get(ctx, in.url(query), &page); err != nil {
			return "", err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if page.Metadata.Continue == "" {
			return page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
