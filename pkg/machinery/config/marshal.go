package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const defaultIndent = 2

// Marshal writes a cluster as tidy YAML, leaving out what is not set. A zero
// Network is left out too, and so stands for the default one.
func Marshal(c *Cluster) ([]byte, error) {
	whole := *c
	whole.APIVersion, whole.Kind = cmp.Or(c.APIVersion, APIVersion), cmp.Or(c.Kind, Kind)
	if whole.Nodes == nil {
		whole.Nodes = map[string]Node{}
	}
	root, err := toTree(reflect.ValueOf(whole))
	if err != nil {
		return nil, err
	}
	text, err := writeYAML(root, defaultIndent)
	return []byte(text), err
}

func writeYAML(n *yaml.Node, indent int) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(indent)
	if err := cmp.Or(encoder.Encode(n), encoder.Close()); err != nil {
		return "", fmt.Errorf("write the cluster file: %w", err)
	}
	return out.String(), nil
}

// textNode is quoted wherever another YAML reader would not take it for text.
func textNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if slices.Contains([]string{"y", "n", "yes", "no", "on", "off", "<<"}, strings.ToLower(text)) || strings.Contains(text, "\n") {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func toTree(v reflect.Value) (*yaml.Node, error) {
	switch {
	case v.Type() == rawJSON:
		return jsonTree(v.Bytes())
	case v.Kind() == reflect.Bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: fmt.Sprint(v.Bool())}, nil
	case v.Kind() == reflect.Int:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: fmt.Sprint(v.Int())}, nil
	case v.Kind() == reflect.Pointer:
		return toTree(v.Elem())
	case kindOf(v.Type()) == yaml.ScalarNode:
		return textNode(fmt.Sprint(v.Interface())), nil
	case v.Kind() == reflect.Slice:
		return listTree(v)
	}
	n := &yaml.Node{Kind: yaml.MappingNode}
	names, values := members(v)
	for _, name := range names {
		child, err := toTree(values[name])
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, textNode(name), child)
	}
	return n, nil
}

// members lists what to write of a map or a struct, in order.
func members(v reflect.Value) ([]string, map[string]reflect.Value) {
	values := map[string]reflect.Value{}
	if v.Kind() == reflect.Map {
		for key, value := range v.Seq2() {
			values[key.String()] = value
		}
		return slices.Sorted(maps.Keys(values)), values
	}
	var names []string
	for i, name := range fieldNames(v.Type()) {
		// A switch that is on by default has no omitempty, as off must be written.
		mayBeOff := v.Field(i).Kind() == reflect.Bool && v.Type().Field(i).Tag.Get("json") == name
		if !v.Field(i).IsZero() || mayBeOff {
			names, values[name] = append(names, name), v.Field(i)
		}
	}
	return names, values
}

func listTree(v reflect.Value) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range v.Seq2() {
		item, err := toTree(value)
		if err != nil {
			return nil, err
		}
		// Keys are long, and get a line each.
		if strings.Contains(item.Value, " ") {
			n.Style = 0
		}
		n.Content = append(n.Content, item)
	}
	return n, nil
}

func jsonTree(data json.RawMessage) (*yaml.Node, error) {
	var document yaml.Node
	if _, isObject := asObject(data); !isObject || yaml.Unmarshal(data, &document) != nil {
		return nil, Faults{{Message: "a component's config and a static pod must each be a JSON object"}}
	}
	var tidy func(n *yaml.Node)
	tidy = func(n *yaml.Node) {
		n.Style = 0
		if n.ShortTag() == "!!str" {
			n.Style = textNode(n.Value).Style
		}
		for _, child := range n.Content {
			tidy(child)
		}
	}
	tidy(document.Content[0])
	return document.Content[0], nil
}
