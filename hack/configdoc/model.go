package main

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// object is a struct of the cluster file.
type object struct {
	name string
	// place is the first path that leads to it, for a heading.
	place  string
	fields []field
}

type field struct {
	name, meaning string
	shape         shape
	required      bool
	// preset is the value in a file that leaves the field out, in JSON, if that is not the zero one.
	preset json.RawMessage
}

// shape is the type of a value. Just one of its fields is set.
type shape struct {
	scalar   *scalarForm
	choices  []string
	list     *shape
	byName   *shape
	object   *object
	upstream string
}

// scalarForm is one way to write a single value.
type scalarForm struct {
	words   string
	types   []string
	pattern string
}

// scalarForms are by a type's name, or else its kind. The parser goes by the field and
// not by YAML's guess, so 1.10 is good as text, and "yes" as a switch.
var scalarForms = map[string]scalarForm{
	"string":      {"text", []string{"string", "number", "boolean"}, ""},
	"bool":        {"true or false", []string{"boolean", "string"}, "^(true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$"},
	"int":         {"number", []string{"integer", "string"}, "^[-+]?[0-9]+$"},
	"Duration":    {"duration", []string{"string"}, "^([0-9.]+d|([0-9.]+(ns|us|µs|ms|s|m|h))+)$"},
	"Addr":        {"IP address", []string{"string"}, "^[0-9A-Fa-f:.]+$"},
	"Prefix":      {"IP range", []string{"string"}, "^[0-9A-Fa-f:.]+/[0-9]+$"},
	"LinkAddress": {"IP address/length", []string{"string"}, "^[0-9A-Fa-f:.]+/[0-9]+$"},
	"CIDRs":       {"IP ranges", []string{"string"}, "^[0-9A-Fa-f:.]+/[0-9]+( *, *[0-9A-Fa-f:.]+/[0-9]+)?$"},
}

// upstreamFields gives the type of each field that holds raw JSON.
var upstreamFields = map[string]string{
	"Kubelet.Config": config.KubeletType, "KubeProxy.Config": config.KubeProxyType, "Scheduler.Config": config.SchedulerType,
	"Node.StaticPods": config.PodType, "Containerd.Config": config.ContainerdType, "Runtime.Options": config.RuntimeOptionsType,
}

// describer collects the objects in the order in which it meets them.
type describer struct {
	source
	objects []*object
	errs    []error
}

// describe returns the objects of the cluster file, the top one first and those of a node last.
func (s source) describe() ([]*object, error) {
	empty, err := config.Parse("", []byte("name: a"))
	if err != nil {
		return nil, err
	}
	empty.Name = ""
	d := &describer{source: s}
	d.object(reflect.ValueOf(*empty), "")
	return d.objects, errors.Join(d.errs...)
}

func (d *describer) object(preset reflect.Value, place string) *object {
	typ := preset.Type()
	if i := slices.IndexFunc(d.objects, func(o *object) bool { return o.name == typ.Name() }); i >= 0 {
		return d.objects[i]
	}
	if typ == reflect.TypeFor[config.Node]() {
		place = "NODE"
	}
	o := &object{name: typ.Name(), place: place}
	d.objects = append(d.objects, o)
	for f, value := range preset.Fields() {
		id := o.name + "." + f.Name
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		described := field{name: name, meaning: cmp.Or(d.comments[id], d.comments[f.Type.Name()])}
		if described.meaning == "" {
			d.errs = append(d.errs, fmt.Errorf("%s has no comment that opens with its name; write one, for users", id))
		}
		described.shape = d.shape(id, value, strings.TrimPrefix(place+"."+name, "."))
		if described.required = options == "" && value.IsZero(); !value.IsZero() && described.shape.object == nil && described.shape.byName == nil {
			described.preset, _ = json.Marshal(value.Interface()) // The whole file can be written so.
		}
		o.fields = append(o.fields, described)
	}
	return o
}

func (d *describer) shape(id string, preset reflect.Value, place string) shape {
	typ := preset.Type()
	element := func(suffix string) *shape { return new(d.shape(id, reflect.Zero(typ.Elem()), place+suffix)) }
	form := typ.Kind().String()
	switch {
	case typ == reflect.TypeFor[json.RawMessage]():
		return shape{upstream: cmp.Or(upstreamFields[id], config.RuntimeOptionsType)}
	case reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		form = typ.Name()
	case len(d.choices[typ.Name()]) > 0:
		return shape{choices: d.choices[typ.Name()]}
	case typ.Kind() == reflect.Pointer:
		return *element("")
	case typ.Kind() == reflect.Slice:
		return shape{list: element("[]")}
	case typ.Kind() == reflect.Map:
		return shape{byName: element(".NAME")}
	case typ.Kind() == reflect.Struct:
		return shape{object: d.object(preset, place)}
	}
	scalar, known := scalarForms[form]
	if !known {
		d.errs = append(d.errs, fmt.Errorf("%s is a %s; add that to scalarForms", id, form))
	}
	return shape{scalar: &scalar}
}
