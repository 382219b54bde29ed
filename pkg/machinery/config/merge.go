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
		if base.IsNil() {
			base.Set(reflect.MakeMap(over.Type()))
		}
		for key, value := range over.Seq2() {
			base.SetMapIndex(key, value)
		}
	case over.Kind() == reflect.Struct && textForms[over.Type()] == "":
		for i := range over.NumField() {
			overlay(base.Field(i), over.Field(i))
		}
	default:
		base.Set(over)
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
