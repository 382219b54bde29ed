package config

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	jsonNumber  = lazyRegexp(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)
	leadingZero = lazyRegexp(`^[-+]?0[0-9]`)
	jsonString  = lazyRegexp(`"([^"\\]|\\.)*"`)
)

// plainSlashes undoes JSON's escape for "/", which the YAML library lacks.
// Spaces after each string keep the columns as they were.
func plainSlashes(text string) string {
	if !strings.Contains(text, `\/`) || !json.Valid([]byte(text)) {
		return text
	}
	unescape := strings.NewReplacer(`\\`, `\\`, `\/`, `/`)
	return jsonString().ReplaceAllStringFunc(text, func(old string) string {
		plain := unescape.Replace(old)
		return plain + strings.Repeat(" ", len(old)-len(plain))
	})
}

// toJSON converts settings that another program defines. Keys come out sorted,
// so that reordering the file makes no new generation.
func (r *report) toJSON(n *yaml.Node, p path) json.RawMessage {
	switch n = resolve(n); n.Kind {
	case yaml.MappingNode:
		object := map[string]json.RawMessage{}
		for _, e := range r.entries(n, p) {
			object[e.name()] = r.toJSON(e.value, p.to(e.name()))
		}
		return encode(object)
	case yaml.SequenceNode:
		list := make([]json.RawMessage, len(n.Content))
		for i, item := range n.Content {
			list[i] = r.toJSON(item, p)
		}
		return encode(list)
	default:
		value, ok := scalarJSON(n)
		if !ok {
			r.at(n, "%s in %s is ambiguous; write a plain decimal number, or put text in quotes", quote(n.Value), p)
		}
		return value
	}
}

// scalarJSON falls back to a string where it reports false.
func scalarJSON(n *yaml.Node) (json.RawMessage, bool) {
	switch n.ShortTag() {
	case "!!null":
		return json.RawMessage("null"), true
	case "!!bool":
		if text := strings.ToLower(n.Value); text == "true" || text == "false" {
			return json.RawMessage(text), true
		}
	case "!!int", "!!float":
		if jsonNumber().MatchString(n.Value) {
			return json.RawMessage(n.Value), true
		}
		// YAML 1.1 reads 010 as eight, and YAML 1.2 as ten.
		var number float64
		if !leadingZero().MatchString(n.Value) && n.Decode(&number) == nil {
			if text, err := json.Marshal(number); err == nil {
				return text, true
			}
		}
	case "!!str", "!!timestamp", "!!merge":
		return encode(n.Value), true
	}
	return encode(n.Value), false
}

// encode takes only values that always encode, given that the parts are JSON already.
func encode[T string | []json.RawMessage | map[string]json.RawMessage](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

func asObject(data json.RawMessage) (map[string]json.RawMessage, bool) {
	var object map[string]json.RawMessage
	err := json.Unmarshal(data, &object)
	return object, err == nil && object != nil
}

// writeJSON writes a tree that was read from JSON, with its keys in their order.
func writeJSON(out *strings.Builder, n *yaml.Node) {
	if n.Kind == yaml.ScalarNode {
		value, _ := scalarJSON(n) // No scalar of a JSON file is ambiguous.
		out.Write(value)
		return
	}
	brackets, separators := "[]", ",,"
	if n.Kind == yaml.MappingNode {
		brackets, separators = "{}", ",:"
	}
	out.WriteByte(brackets[0])
	for i, child := range n.Content {
		if i > 0 {
			out.WriteByte(separators[i%2])
		}
		writeJSON(out, child)
	}
	out.WriteByte(brackets[1])
}
