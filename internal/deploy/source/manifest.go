package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelson-os/keelson/internal/deploy/object"
	"github.com/keelson-os/keelson/internal/deploy/variable"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// declaration is where an object was first met.
type declaration struct {
	manifest string
	once     bool
	json     []byte
}

// gathering is one manifest that is being read.
type gathering struct {
	*reader
	name     string
	declared config.Manifest
	objects  []json.RawMessage
}

func (r *reader) manifest(name string, m config.Manifest) document.Manifest {
	g, field, before := &gathering{reader: r, name: name, declared: m}, "manifests."+name, len(r.faults)
	if m.Path == "" {
		g.text(m.Content, func(line int, err error) { r.fail(fmt.Sprintf("line %d of %s.content", line, field), err) })
	} else {
		r.fail(field, g.files(r.locate(m.Path)))
	}
	data, _ := json.Marshal(g.objects) // They are JSON already.
	switch {
	case len(r.faults) > before:
	case len(g.objects) == 0:
		// A file that was cut short by accident would have all its objects deleted.
		r.fail(field, errors.New("it has no objects in any .yaml, .yml or .json file; to remove them all, take it out of the cluster file"))
	case len(data) > document.MaxUnpacked:
		r.fail(field, fmt.Errorf("it is larger than %d MiB; split it", document.MaxUnpacked>>20))
	}
	m.Path, m.Content = "", ""
	return document.Manifest{Manifest: m, Objects: document.Pack(data)}
}

func (g *gathering) files(path string) (err error) {
	names := []string{""}
	if isDir(path) {
		if names, err = walk(path, notManifest); err != nil {
			return err
		}
	}
	if slices.Contains(names, "Chart.yaml") {
		return fmt.Errorf("%s is a Helm chart; name it under charts", path)
	}
	for _, name := range names {
		file := filepath.Join(path, name)
		text, err := readText(file)
		if err != nil {
			return err
		}
		if strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) == "kustomization" {
			return fmt.Errorf("%s is for kustomize; save the output of kubectl kustomize, and name that file", file)
		}
		g.text(text, func(line int, err error) {
			g.faults = append(g.faults, config.Fault{File: file, Line: line, Column: 1, Message: err.Error()})
		})
	}
	return nil
}

func notManifest(name string, info fs.FileInfo) bool {
	return strings.HasPrefix(info.Name(), ".") || !info.IsDir() && !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func (g *gathering) text(text string, fail func(line int, err error)) {
	for _, p := range split(text) {
		values, line, err := p.values()
		if len(kindLine.FindAllString(p.text, 2)) > 1 {
			// YAML's last word would win, and the first object be lost.
			line, err = p.first, errors.New(`"kind" is repeated; put a line of "---" between two objects`)
		}
		if err != nil {
			fail(line, err)
			continue
		}
		for _, value := range values {
			if err := g.value(value); err != nil {
				fail(p.first, err)
			}
		}
	}
}

// value takes an object, or a List of them.
func (g *gathering) value(data json.RawMessage) error {
	var list struct {
		Kind  string            `json:"kind"`
		Items []json.RawMessage `json:"items"`
	}
	if json.Unmarshal(data, &list) == nil && strings.HasSuffix(list.Kind, "List") && list.Items != nil {
		for _, item := range list.Items {
			if err := g.value(item); err != nil {
				return err
			}
		}
		return nil
	}
	switch t, ok := decodeTree(data); {
	case !ok:
		return errors.New(`this is no Kubernetes object; write a map with apiVersion, kind and metadata, and "---" before the next`)
	case t == nil:
		return nil
	default:
		return g.add(&unstructured.Unstructured{Object: t})
	}
}

func (g *gathering) add(o *unstructured.Unstructured) error {
	if err := checkHeader(o); err != nil {
		return err
	}
	// What kubectl get prints holds fields that no apply may set.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	ref := object.RefOf(o, g.declared.Namespace)
	if ref.Is("", object.Secret) {
		if key := plainValue(o); key != "" && !g.declared.PlainSecrets {
			return fmt.Errorf("%s has the value of %q written out, where all who may read the settings would see it; "+
				"store it with osctl secret set NAME and write ${keelson.secret.NAME}, or set plainSecrets: true in manifests.%s", ref, key, g.name)
		}
	}
	data, _ := json.Marshal(o.Object) // It was decoded from JSON.
	if err := variable.Check(data); err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	if first, again := g.seen[ref]; again && (!bytes.Equal(first.json, data) || first.once != g.declared.Once) {
		return fmt.Errorf("%s is also in manifests.%s, and differs there; keep one of the two", ref, first.manifest)
	}
	g.seen[ref], g.objects = declaration{g.name, g.declared.Once, data}, append(g.objects, data)
	return nil
}

func checkHeader(o *unstructured.Unstructured) error {
	_, versionErr := schema.ParseGroupVersion(o.GetAPIVersion())
	_, _, namespaceErr := unstructured.NestedString(o.Object, "metadata", "namespace")
	namespace, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "namespace")
	switch kind := o.GetKind(); {
	case kind == "":
		return errors.New("this object has no kind; add it, or move the file out of the folder if it is no manifest")
	case o.GetAPIVersion() == "" || versionErr != nil:
		return fmt.Errorf("this %.80q needs an apiVersion such as v1 or apps/v1", kind)
	case o.GetName() == "":
		return fmt.Errorf("this %.80q needs a text in metadata.name; one with only generateName could not be found again", kind)
	case namespaceErr != nil && namespace != nil:
		return fmt.Errorf("this %.80q needs a text in metadata.namespace; put it in quotes", kind)
	case len(variable.Names([]byte(o.GetAPIVersion()+kind+o.GetNamespace()+o.GetName()))) > 0:
		return fmt.Errorf("this %.80q has a variable in its name, namespace or kind; write those out", kind)
	}
	return nil
}

// plainValue returns the first key of a Secret that has a value and names no stored secret.
func plainValue(o *unstructured.Unstructured) string {
	for _, field := range []string{"data", "stringData"} {
		values, _ := o.Object[field].(tree)
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if value := values[key]; value != nil && value != "" && !strings.Contains(fmt.Sprint(value), "${keelson."+variable.SecretPrefix) {
				return key
			}
		}
	}
	return ""
}
