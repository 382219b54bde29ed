package addons

import (
	"embed"
	"fmt"
	"path"
	"strings"
	"text/template"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

//go:embed manifests
var manifests embed.FS

// object is one document of a manifest, and the URL path that it belongs at.
type object struct{ path, yaml string }

// render fills in a manifest, which is a template, and splits it.
func render[T any](name string, values T) ([]object, error) {
	file, err := template.ParseFS(manifests, "manifests/"+name)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if err := file.Execute(&text, values); err != nil {
		return nil, err
	}
	var objects []object
	for document := range strings.SplitSeq(text.String(), "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(document), &head); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		objects = append(objects, object{pathOf(head), document})
	}
	return objects, nil
}

// pathOf needs no discovery, since all our kinds have regular plurals.
func pathOf(head metav1.PartialObjectMetadata) string {
	dir := "/apis/" + head.APIVersion
	if head.APIVersion == "v1" {
		dir = "/api/v1"
	}
	if head.Namespace != "" {
		dir = path.Join(dir, "namespaces", head.Namespace)
	}
	plural := strings.ToLower(head.Kind) + "s"
	if stem, ok := strings.CutSuffix(plural, "cys"); ok {
		plural = stem + "cies"
	}
	return path.Join(dir, plural, head.Name)
}
