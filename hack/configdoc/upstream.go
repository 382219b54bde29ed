package main

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	runc "github.com/containerd/containerd/api/types/runc/options"
	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	containerd "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	proxy "k8s.io/kube-proxy/config/v1alpha1"
	scheduler "k8s.io/kube-scheduler/config/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// table maps upstream's types to their fields, and those to their own types, in
// the words of config.UpstreamFields.
type table map[string]map[string]string

func upstreamTable() table {
	t := table{}
	t.add("kubelet", "json", reflect.TypeFor[kubelet.KubeletConfiguration]())
	t.add("proxy", "json", reflect.TypeFor[proxy.KubeProxyConfiguration]())
	t.add("scheduler", "json", reflect.TypeFor[scheduler.KubeSchedulerConfiguration]())
	t.add("core", "json", reflect.TypeFor[corev1.Pod]())
	t.add("containerd", "toml", reflect.TypeFor[containerd.Config]())
	t.add("runc", "", reflect.TypeFor[runc.Options]())
	// containerd leaves the plugins' sections open, and only logs what it does not know in them.
	const plugins = "containerd.Plugins"
	t[config.ContainerdType]["plugins"], t[plugins] = plugins, map[string]string{}
	for _, p := range registry.Graph(func(*plugin.Registration) bool { return false }) {
		if p.Config != nil {
			t[plugins][p.URI()] = t.add(strings.ReplaceAll(strings.TrimPrefix(p.URI(), "io.containerd."), ".", "-"), "toml", reflect.TypeOf(p.Config))
		}
	}
	return t
}

// add lists typ and all that it holds, and returns its name.
func (t table) add(family, tag string, typ reflect.Type) string {
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer:
		return t.add(family, tag, typ.Elem())
	case typ == reflect.TypeFor[metav1.Duration](), kind == reflect.String, typ == reflect.TypeFor[[]byte]():
		return "string"
	case kind == reflect.Interface, typ == reflect.TypeFor[corev1.PodStatus](), readsItself(typ):
		return "any"
	case kind == reflect.Slice:
		return "[]" + t.add(family, tag, typ.Elem())
	case kind == reflect.Map:
		return "map[]" + t.add(family, tag, typ.Elem())
	case kind != reflect.Struct:
		return scalar(kind)
	}
	name := family + "." + typ.Name()
	if t[name] == nil {
		t[name] = map[string]string{}
		t.addFields(name, family, tag, typ)
	}
	return name
}

func (t table) addFields(name, family, tag string, typ reflect.Type) {
	for field := range typ.Fields() {
		switch key, _, _ := strings.Cut(field.Tag.Get(tag), ","); {
		case key == "" && field.Anonymous:
			t.addFields(name, family, tag, field.Type)
		case key != "-" && field.IsExported():
			t[name][cmp.Or(key, field.Name)] = t.add(family, tag, field.Type)
		}
	}
}

func readsItself(typ reflect.Type) bool {
	return reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()) || reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func scalar(kind reflect.Kind) string {
	switch kind {
	case reflect.Bool:
		return "boolean"
	case reflect.Float32, reflect.Float64:
		return "number"
	}
	return "integer"
}

func (t table) String() string {
	var text strings.Builder
	text.WriteString("# The fields of upstream's types, written by: make generate\n")
	for _, name := range slices.Sorted(maps.Keys(t)) {
		for _, field := range slices.Sorted(maps.Keys(t[name])) {
			fmt.Fprintln(&text, name, field, t[name][field])
		}
	}
	return text.String()
}
