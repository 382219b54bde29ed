package config

import (
	"go.yaml.in/yaml/v3"
)

// entry is one key of a map, with its value as written. In a list both are the item.
type entry struct{ key, value *yaml.Node }

func (e entry) name() string { return resolve(e.key).Value }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	n = resolve(n)
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

func isMergeKey(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!merge" }

// entries lists a map's own keys, and then those that "<<" brings in and that it does not have yet.
func (r *report) entries(n *yaml.Node, p path) []entry {
	var all, merges []entry
	first := map[string]*yaml.Node{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		e := entry{key: n.Content[i], value: n.Content[i+1]}
		switch earlier := first[e.name()]; {
		case resolve(e.key).Kind != yaml.ScalarNode:
			r.at(e.key, "a key in %s is %s; keys are plain text, and templates such as {{ }} must be filled in first", p, describe(e.key))
			continue
		case earlier != nil:
			r.at(e.key, "%s is repeated in %s: it is already on line %d; keep one of them", quote(e.name()), p, earlier.Line)
			continue
		case isMergeKey(e.key):
			merges = append(merges, e)
		default:
			all = append(all, e)
		}
		first[e.name()] = e.key
	}
	for _, merge := range merges {
		for _, e := range r.merged(merge.value, p) {
			if first[e.name()] == nil {
				first[e.name()] = e.key
				all = append(all, e)
			}
		}
	}
	return all
}

func (r *report) merged(value *yaml.Node, p path) []entry {
	sources := []*yaml.Node{value}
	if list := resolve(value); list.Kind == yaml.SequenceNode {
		sources = list.Content
	}
	var all []entry
	for _, source := range sources {
		if resolve(source).Kind != yaml.MappingNode {
			r.at(source, `"<<" in %s merges maps, but this is %s; write "<<: *name" with the anchor of a map`, p, describe(source))
			continue
		}
		all = append(all, r.entries(resolve(source), p)...)
	}
	return all
}

// lookup finds a key of a map, or of any map merged into it.
func lookup(n *yaml.Node, name string) (entry, bool) {
	if n = resolve(n); n.Kind == yaml.MappingNode {
		for _, e := range new(report).entries(n, nil) {
			if e.name() == name {
				return e, true
			}
		}
	}
	return entry{}, false
}

func describe(n *yaml.Node) string {
	switch n = resolve(n); {
	case n.Kind == yaml.MappingNode:
		return "a map"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "empty"
	}
	return quote(n.Value)
}
