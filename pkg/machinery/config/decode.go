package config

import (
	"encoding"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// textForms describes the types that are written as one piece of text.
var textForms = map[reflect.Type]string{
	reflect.TypeFor[CIDRs]():        "a range such as 10.42.0.0/16, or an IPv4 and an IPv6 range joined by a comma",
	reflect.TypeFor[netip.Prefix](): "a range such as 192.0.2.0/24",
	reflect.TypeFor[LinkAddress]():  "an address with its subnet's length, such as 192.0.2.11/24",
	reflect.TypeFor[netip.Addr]():   "an IP address",
	reflect.TypeFor[Duration]():     "a length of time such as 90s or 10m",
}

var rawJSON = reflect.TypeFor[json.RawMessage]()

func fieldNames(t reflect.Type) []string {
	names := make([]string, t.NumField())
	for i := range names {
		names[i], _, _ = strings.Cut(t.Field(i).Tag.Get("json"), ",")
	}
	return names
}

// decode fills in out. An empty value leaves it as it is, with its default.
func (r *report) decode(e entry, p path, out reflect.Value) {
	if r.overflow {
		return
	}
	r.places[p.id()] = e
	n := resolve(e.value)
	switch {
	case !strings.HasPrefix(n.ShortTag(), "!!") || n.ShortTag() == "!!binary":
		r.refuse(e.value, p, "%s has the tag %s, which is not supported; write the value itself, in quotes if it starts with \"!\"", p, plain(n.ShortTag()))
	case isNull(n):
		// With its items commented out, a worker would get all roles, and the CA keys.
		if out.Type() == reflect.TypeFor[Roles]() {
			out.Set(reflect.ValueOf(Roles{}))
		}
	case n.Kind != kindOf(out.Type()):
		r.wrongType(e.value, p, out.Type())
	case out.Type() == rawJSON:
		if object := r.toJSON(n, p); string(object) != "{}" {
			out.SetBytes(object)
		}
	case n.Kind == yaml.ScalarNode:
		if !decodeScalar(n.Value, out) {
			r.wrongType(e.value, p, out.Type())
		}
	case n.Kind == yaml.SequenceNode:
		r.decodeList(n, p, out)
	case out.Kind() == reflect.Map:
		r.decodeMap(n, p, out)
	default:
		r.decodeStruct(n, p, out)
	}
}

func kindOf(t reflect.Type) yaml.Kind {
	switch {
	case textForms[t] != "":
		return yaml.ScalarNode
	case t == rawJSON || t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		return yaml.MappingNode
	case t.Kind() == reflect.Slice:
		return yaml.SequenceNode
	}
	return yaml.ScalarNode
}

// decodeScalar goes by the field's type and not by YAML's guess, so 1.10, 010
// and "no" stay as they were typed where text is meant.
func decodeScalar(text string, out reflect.Value) bool {
	if target, ok := reflect.TypeAssert[encoding.TextUnmarshaler](out.Addr()); ok {
		if text == "" || target.UnmarshalText([]byte(strings.TrimSpace(text))) != nil {
			out.SetZero()
			return false
		}
		return true
	}
	switch out.Kind() {
	case reflect.String:
		out.SetString(text)
		return true
	case reflect.Int:
		number, err := strconv.Atoi(text)
		out.SetInt(int64(number))
		return err == nil
	case reflect.Pointer:
		out.Set(reflect.New(out.Type().Elem()))
		return decodeScalar(text, out.Elem())
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		out.SetBool(true)
	case "false", "no", "off":
		out.SetBool(false)
	default:
		return false
	}
	return true
}

func (r *report) decodeList(n *yaml.Node, p path, out reflect.Value) {
	out.Set(reflect.MakeSlice(out.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if isNull(item) {
			r.wrongType(item, p.item(i), out.Type().Elem())
			continue
		}
		r.decode(entry{key: item, value: item}, p.item(i), out.Index(i))
	}
}

func (r *report) decodeMap(n *yaml.Node, p path, out reflect.Value) {
	for _, e := range r.entries(n, p) {
		value := reflect.New(out.Type().Elem()).Elem()
		r.decode(e, p.to(e.name()), value)
		if out.IsNil() {
			out.Set(reflect.MakeMap(out.Type()))
		}
		out.SetMapIndex(reflect.ValueOf(e.name()), value)
	}
}

func (r *report) decodeStruct(n *yaml.Node, p path, out reflect.Value) {
	names := fieldNames(out.Type())
	for _, e := range r.entries(n, p) {
		switch index := slices.Index(names, e.name()); {
		case r.overflow:
			return
		case index >= 0:
			r.decode(e, p.to(e.name()), out.Field(index))
		case len(p) == 0 && strings.HasPrefix(e.name(), "x-"):
			// A place for anchors, as in Compose files.
		default:
			r.unknownField(n, e, p, names)
		}
	}
}

func (r *report) unknownField(parent *yaml.Node, e entry, p path, names []string) {
	advice := advise(e.name(), names)
	meant := closest(e.name(), names)
	switch before, _, joined := strings.Cut(e.name(), ":"); {
	case joined && slices.Contains(names, before):
		meant, advice = before, "put a space after the colon"
	case strings.Contains(e.name(), "\u00a0"):
		advice = noBreakAdvice
	case e.name() == "wipe" && slices.Contains(names, "serial"):
		meant, advice = "", `only an install can wipe a disk; there it goes beside "disk"`
	case slices.Contains([]string{"password", "token", "auth"}, e.name()) && slices.Contains(names, "plainHTTP"):
		meant, advice = "", "this file is no place for secrets, so give only a username here, and run: osctl registry-password HOST"
	case len(p) == 0 && slices.Contains(fieldNames(reflect.TypeFor[Node]()), e.name()):
		meant, advice = "", "it is a node's setting, so indent it under a node or under defaults"
	}
	r.at(e.key, "unknown field %s in %s; %s", quote(e.name()), p, advice)
	if meant == "" {
		return
	}
	if _, written := lookup(parent, meant); !written {
		r.broken[p.to(meant).id()] = true
	}
}

func (r *report) wrongType(n *yaml.Node, p path, t reflect.Type) {
	want := textForms[t]
	switch {
	case want != "":
	case t.Kind() == reflect.Bool, t == reflect.TypeFor[*bool]():
		want = "true or false"
	case t.Kind() == reflect.Int, t == reflect.TypeFor[*int]():
		want = "a whole number"
	case kindOf(t) == yaml.MappingNode:
		want = `a map of "key: value" lines`
	case kindOf(t) == yaml.ScalarNode:
		want = "one value"
	case resolve(n).Kind == yaml.ScalarNode:
		want = fmt.Sprintf("a list such as [%s]", plain(resolve(n).Value))
	default:
		want = "a list"
	}
	r.refuse(n, p, "%s must be %s, but is %s", p, want, describe(n))
}

func (r *report) refuse(n *yaml.Node, p path, format string, args ...any) {
	r.at(n, format, args...)
	r.broken[p.id()] = true
}
