package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// An edit is made twice: on the tree, which defines its meaning, and on the
// text, which keeps every other byte. The text is used if it reads back as the
// tree. Where it does not, as inside braces or where an alias shares the value,
// the tree is written out, which keeps the comments but not the spacing.

// editedFile labels the faults of a file that is known only by its content.
const editedFile = "cluster file"

// ErrNoNode is the error for editing a node that the file does not have.
var ErrNoNode = errors.New("the cluster file has no such node")

// AddNode returns the file with one more node at the end of its nodes. It
// refuses a node that would add a fault. Comments and the encoding are kept.
func AddNode(data []byte, name string, n Node) ([]byte, error) {
	src, err := readForEdit(data)
	if err != nil {
		return nil, err
	}
	if _, exists := src.node(name); exists {
		return nil, fmt.Errorf("the cluster file already has a node %s; choose another name", quote(name))
	}
	value, err := toTree(reflect.ValueOf(n))
	if err != nil {
		return nil, err
	}
	edited, err := src.set(path{"nodes", name}, value)
	if err != nil {
		return nil, err
	}
	return unlessWorse(data, edited)
}

// RemoveNode returns the file without a node. Comments around it, anchors that
// other nodes use, and the encoding are kept.
func RemoveNode(data []byte, name string) ([]byte, error) {
	src, err := readWithNode(data, name)
	if err != nil {
		return nil, err
	}
	return src.set(path{"nodes", name}, nil)
}

// SetAddress returns the file with another address for a node, or with none if
// address is "". It refuses an address that would add a fault. Comments and the
// encoding are kept.
func SetAddress(data []byte, name, address string) ([]byte, error) {
	src, err := readWithNode(data, name)
	if err != nil {
		return nil, err
	}
	var value *yaml.Node
	if address != "" {
		value = textNode(address)
	}
	edited, err := src.set(path{"nodes", name, "address"}, value)
	if err != nil {
		return nil, err
	}
	return unlessWorse(data, edited)
}

// readForEdit asks only for a shape that can be edited without losing anything.
func readForEdit(data []byte) (*source, error) {
	src, err := read(editedFile, data)
	if err != nil {
		return nil, err
	}
	r := newReport(editedFile, src.root)
	if src.root.Kind != yaml.MappingNode {
		r.wrongType(src.root, nil, reflect.TypeFor[Cluster]())
		return nil, r.err()
	}
	for _, e := range r.entries(src.root, nil) {
		if e.name() == "nodes" {
			r.checkShape(e.value, path{"nodes"})
		}
	}
	return src, r.err()
}

func (r *report) checkShape(n *yaml.Node, p path) {
	switch {
	case isNull(n):
	case resolve(n).Kind != yaml.MappingNode:
		r.wrongType(n, p, reflect.TypeFor[Node]())
	default:
		for _, e := range r.entries(resolve(n), p) {
			if len(p) == 1 {
				r.checkShape(e.value, p.to(e.name()))
			}
		}
	}
}

func readWithNode(data []byte, name string) (*source, error) {
	src, err := readForEdit(data)
	if err != nil {
		return nil, err
	}
	if _, exists := src.node(name); !exists {
		return nil, fmt.Errorf("%w: %s; check the name against the file", ErrNoNode, quote(name))
	}
	return src, nil
}

func (s *source) node(name string) (entry, bool) {
	nodes, ok := lookup(s.root, "nodes")
	if !ok {
		return entry{}, false
	}
	return lookup(nodes.value, name)
}

// unlessWorse refuses the faults that an edit brings. They have no position, as that text is never saved.
func unlessWorse(before, after []byte) ([]byte, error) {
	faultsOf := func(data []byte) Faults {
		_, err := Parse("", data)
		faults, _ := errors.AsType[Faults](err)
		return faults
	}
	added := faultsOf(after)
	if len(added) == 0 {
		return after, nil
	}
	old := faultsOf(before)
	added = slices.DeleteFunc(added, func(fault Fault) bool {
		return slices.ContainsFunc(old, func(known Fault) bool { return known.Message == fault.Message })
	})
	if len(added) > 0 {
		return nil, added
	}
	return after, nil
}

// set returns the file with value at p. A nil value removes the key.
func (s *source) set(p path, value *yaml.Node) ([]byte, error) {
	root := with(s.root, p, value)
	text := newPage(s.text).set(s.root, p, value)
	if !readsAs(text, root) || (s.isJSON() && !json.Valid([]byte(text))) {
		var err error
		if text, err = s.rewrite(root); err != nil {
			return nil, err
		}
		if !readsAs(text, root) {
			return nil, fmt.Errorf("%s cannot be changed without changing other parts of the cluster file; edit the file by hand", p)
		}
	}
	data, err := s.encoding.NewEncoder().Bytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("write the cluster file in its encoding: %w; save it as UTF-8", err)
	}
	return data, nil
}

// with returns a copy of a map with value at p. It leaves n alone, as aliases may name it.
func with(n *yaml.Node, p path, value *yaml.Node) *yaml.Node {
	if len(p) == 0 {
		return value
	}
	changed := yaml.Node{Kind: yaml.MappingNode, HeadComment: n.HeadComment, FootComment: n.FootComment}
	if resolve(n).Kind == yaml.MappingNode {
		changed = *resolve(n)
		changed.Anchor, changed.Content = "", slices.Clone(changed.Content)
	}
	old, exists := lookup(n, p[0])
	if !exists {
		old = entry{key: textNode(p[0]), value: &yaml.Node{}}
	}
	child := with(old.value, p[1:], value)
	if child == nil {
		return without(&changed, p[0])
	}
	if child.Kind == yaml.ScalarNode {
		commented := *child
		commented.LineComment = old.value.LineComment
		child = &commented
	}
	if i := slices.Index(changed.Content, old.key); i >= 0 {
		changed.Content[i+1] = child
	} else {
		changed.Content = append(changed.Content, textNode(p[0]), child)
	}
	return &changed
}

func without(n *yaml.Node, name string) *yaml.Node {
	old, _ := lookup(n, name)
	if i := slices.Index(n.Content, old.key); i >= 0 {
		n.Content = slices.Delete(n.Content, i, i+2)
		keepComments(n, old.key, i)
	}
	if _, merged := lookup(n, name); merged {
		// Only spelling out the rest of what "<<" brings in can drop one key of it.
		entries := new(report).entries(n, nil)
		n.Content = nil
		for _, e := range entries {
			if e.name() != name {
				n.Content = append(n.Content, e.key, e.value)
			}
		}
	}
	return n
}

// keepComments hands the comments around a removed key, which stood at index i, to a neighbour.
func keepComments(n, removed *yaml.Node, i int) {
	join := func(comments ...string) string {
		return strings.Join(slices.DeleteFunc(comments, func(comment string) bool { return comment == "" }), "\n")
	}
	switch {
	case i < len(n.Content):
		next := *n.Content[i]
		next.HeadComment = join(removed.HeadComment, removed.FootComment, next.HeadComment)
		n.Content[i] = &next
	case i > 0:
		previous := *n.Content[i-2]
		previous.FootComment = join(previous.FootComment, removed.HeadComment, removed.FootComment)
		n.Content[i-2] = &previous
	default:
		n.FootComment = join(removed.HeadComment, removed.FootComment, n.FootComment)
	}
}

func (s *source) isJSON() bool { return json.Valid([]byte(s.text)) }

func readsAs(text string, root *yaml.Node) bool {
	src, err := read("", []byte(text))
	return err == nil && sameMeaning(src.root, root)
}

// sameMeaning ignores the order of keys, and takes an empty map for an empty value.
func sameMeaning(a, b *yaml.Node) bool {
	a, b = resolve(a), resolve(b)
	isEmpty := func(n *yaml.Node) bool { return isNull(n) || (n.Kind == yaml.MappingNode && len(n.Content) == 0) }
	switch {
	case isEmpty(a) && isEmpty(b):
		return true
	case a.Kind != b.Kind:
		return false
	case a.Kind == yaml.MappingNode:
		byName := func(n *yaml.Node) []entry {
			return slices.SortedFunc(slices.Values(new(report).entries(n, nil)), func(x, y entry) int { return strings.Compare(x.name(), y.name()) })
		}
		return slices.EqualFunc(byName(a), byName(b), func(x, y entry) bool { return x.name() == y.name() && sameMeaning(x.value, y.value) })
	}
	return a.Value == b.Value && a.ShortTag() == b.ShortTag() && slices.EqualFunc(a.Content, b.Content, sameMeaning)
}

// rewrite writes a whole tree in the file's language and with its line endings.
func (s *source) rewrite(root *yaml.Node) (text string, err error) {
	if s.isJSON() {
		var compact strings.Builder
		var indented bytes.Buffer
		writeJSON(&compact, root)
		err = json.Indent(&indented, []byte(compact.String()), "", "  ")
		text = indented.String() + "\n"
	} else {
		document := *s.document
		document.Content = []*yaml.Node{anchors{}.mend(root)}
		text, err = writeYAML(&document, indentOf(s.root))
	}
	return strings.ReplaceAll(text, "\n", newPage(s.text).newline), err
}

// anchors holds the value that each anchor names, so far in the file.
type anchors map[string]*yaml.Node

// mend returns a copy of a tree in which a value that lost its place stands where its first alias stood.
func (a anchors) mend(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode && a[n.Value] != n.Alias {
		n = n.Alias
	}
	if n.Anchor != "" {
		a[n.Anchor] = n
	}
	mended := *n
	if isMergeKey(n) {
		mended.Tag = "" // The library would spell the tag out.
	}
	if isNull(n) && n.Value == "" {
		mended.Value = "null" // Inside braces the library would write it as ''.
	}
	mended.Content = make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		mended.Content[i] = a.mend(child)
	}
	return &mended
}
