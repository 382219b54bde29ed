package config

import (
	"bytes"
	"encoding/json"
	"reflect"
)

// Merge lays a node's own settings over the defaults: maps merge by key, and
// lists and single values replace. The result shares no memory with either.
func Merge(defaults, own Node) Node {
	var merged Node
	overlay(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(defaults))
	overlay(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(own))
	return merged
}

func overlay(base, over reflect.Value) {
	switch {
	case over.IsZero() || (over.Kind() == reflect.Map && over.Len() == 0):
	case over.Type() == rawJSON:
		base.SetBytes(mergeJSON(base.Bytes(), over.Bytes()))
	case over.Kind() == reflect.Slice:
		base.Set(reflect.AppendSlice(reflect.MakeSlice(over.Type(), 0, over.Len()), over))
	case over.Kind() == reflect.Map:
		overlayMap(base, over)
	case over.Kind() == reflect.Pointer:
		base.Set(reflect.New(over.Type().Elem()))
		base.Elem().Set(over.Elem())
	case over.Kind() == reflect.Struct && textForms[over.Type()] == "":
		for i := range over.NumField() {
			overlay(base.Field(i), over.Field(i))
		}
	default:
		base.Set(over)
	}
}

// overlayMap merges structs field by field. Any other value replaces, even an empty one.
func overlayMap(base, over reflect.Value) {
	if base.IsNil() {
		base.Set(reflect.MakeMap(over.Type()))
	}
	for key, value := range over.Seq2() {
		if value.Type() == rawJSON {
			value = reflect.ValueOf(json.RawMessage(bytes.Clone(value.Bytes())))
		} else if value.Kind() == reflect.Struct {
			merged := reflect.New(value.Type()).Elem()
			if old := base.MapIndex(key); old.IsValid() {
				merged.Set(old)
			}
			overlay(merged, value)
			value = merged
		}
		base.SetMapIndex(key, value)
	}
}

func mergeJSON(base, over json.RawMessage) json.RawMessage {
	merged, baseIsObject := asObject(base)
	if !baseIsObject {
		return bytes.Clone(over)
	}
	changes, overIsObject := asObject(over)
	if !overIsObject {
		return bytes.Clone(over)
	}
	for key, value := range changes {
		merged[key] = mergeJSON(merged[key], value)
	}
	return encode(merged)
}
