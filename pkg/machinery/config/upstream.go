package config

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// The types of upstream's that parts of the file have.
const (
	KubeletType    = "kubelet.KubeletConfiguration"
	KubeProxyType  = "proxy.KubeProxyConfiguration"
	SchedulerType  = "scheduler.KubeSchedulerConfiguration"
	PodType        = "core.Pod"
	ContainerdType = "containerd.Config"
	// RuntimeOptionsType is any map, as each shim has its own options.
	RuntimeOptionsType = "map[]any"
	runcOptionsType    = "runc.Options"
)

// upstreamTable has a line of type, field and the field's type for each field. It
// is generated, as this module cannot depend on Kubernetes.
//
//go:embed upstream.txt
var upstreamTable string

var upstreamTypes = sync.OnceValue(func() map[string]map[string]string {
	types := map[string]map[string]string{}
	for line := range strings.Lines(upstreamTable) {
		if words := strings.Fields(line); len(words) == 3 && words[0] != "#" {
			if types[words[0]] == nil {
				types[words[0]] = map[string]string{}
			}
			types[words[0]][words[1]] = words[2]
		}
	}
	return types
})

// UpstreamFields maps the fields of one of upstream's types to their own types: "string",
// "integer", "number", "boolean", "any", "[]T" for a list, "map[]T", or another type's name.
func UpstreamFields(name string) map[string]string { return maps.Clone(upstreamTypes()[name]) }

// checkUpstream checks names and types only in a file. A node goes by its own release of the component.
func (r *report) checkUpstream(p path, value json.RawMessage, typ string) {
	if _, isObject := asObject(value); len(value) > 0 && !isObject {
		r.value(p, "%s must be a map of %s", p, fieldsOf(typ))
	} else if len(value) > 0 && r.written(p) {
		r.conform(r.places[p.id()].value, p, typ)
	}
}

func (r *report) conform(n *yaml.Node, p path, typ string) {
	if r.overflow || isNull(n) || typ == "any" {
		return
	}
	if strings.HasSuffix(typ, ".AuthConfig") {
		r.at(n, "%s holds a registry's password, but everyone who may read a node can read its settings; use imagePullSecrets or registries instead", p)
		return
	}
	if want := mismatch(resolve(n), typ); want != "" {
		r.at(n, "%s must be %s, but is %s", p, want, describe(n))
		return
	}
	if n = resolve(n); n.Kind == yaml.SequenceNode {
		for i, item := range n.Content {
			r.conform(item, p.item(i), strings.TrimPrefix(typ, "[]"))
		}
	} else if n.Kind == yaml.MappingNode {
		// Decoding has reported the faults of the keys.
		for _, e := range new(report).entries(n, nil) {
			r.conformField(e, p, typ)
		}
	}
}

func (r *report) conformField(e entry, p path, typ string) {
	fields := upstreamTypes()[typ]
	if element, isMap := strings.CutPrefix(typ, "map[]"); isMap {
		r.conform(e.value, p.to(e.name()), element)
	} else if field, known := fields[e.name()]; known {
		r.conform(e.value, p.to(e.name()), field)
	} else if !Lenient(typ) {
		advice := "it takes " + fieldsOf(typ)
		if guess := closest(e.name(), slices.Sorted(maps.Keys(fields))); guess != "" {
			advice = "did you mean " + quote(guess) + "?"
		}
		r.at(e.key, "unknown field %s in %s; %s", quote(e.name()), p, advice)
	}
}

// Lenient reports whether one of upstream's types may have unknown fields. The kubelet
// passes over those below the top of its config, and files that have one stay valid.
func Lenient(typ string) bool { return typ != KubeletType && strings.HasPrefix(typ, "kubelet.") }

func fieldsOf(typ string) string {
	if _, name, named := strings.Cut(typ, "."); named {
		return "the fields of " + name
	}
	return "fields"
}

// mismatch says what a value of the type is, unless n is one.
func mismatch(n *yaml.Node, typ string) string {
	tag := n.ShortTag()
	want, is := `a map of "key: value" lines`, n.Kind == yaml.MappingNode
	switch {
	case strings.HasPrefix(typ, "[]"):
		want, is = "a list", n.Kind == yaml.SequenceNode
	case typ == "boolean":
		want, is = "true or false", tag == "!!bool"
	case typ == "integer":
		want, is = "a whole number", tag == "!!int"
	case typ == "number":
		want, is = "a number", tag == "!!int" || tag == "!!float"
	case typ == "string":
		want, is = "text, in quotes if it looks like something else", tag == "!!str" || tag == "!!timestamp"
	}
	if is {
		return ""
	}
	return want
}
