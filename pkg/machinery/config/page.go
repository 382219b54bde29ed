package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// page edits the lines of a file in YAML's block style. Each edit is a proposal:
// it may be wrong for an unusual layout, or be "", and the caller checks it.
type page struct {
	// lines have their endings.
	lines   []string
	newline string
}

var (
	scalarToken = lazyRegexp(`^("[^"\\]*"|'[^']*'|[^\s,{}]+)`)
	emptyToken  = lazyRegexp(`^([^#]*:)[ \t]+(\{[ \t]*\}|~|null)([ \t]+#|\s*$)`)
)

func newPage(text string) page {
	g := page{newline: "\n"}
	if strings.Contains(text, "\r\n") {
		g.newline = "\r\n"
	}
	if !strings.HasSuffix(text, "\n") {
		text += g.newline
	}
	g.lines = slices.Collect(strings.Lines(text))
	return g
}

// indentOf returns the step by which a file indents.
func indentOf(root *yaml.Node) int {
	for i := 1; i < len(root.Content); i += 2 {
		if value := root.Content[i]; isBlockMap(value) && value.Content[0].Column > root.Content[i-1].Column {
			return value.Content[0].Column - root.Content[i-1].Column
		}
	}
	return defaultIndent
}

func isBlockMap(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode && n.Style&yaml.FlowStyle == 0 && len(n.Content) > 0
}

func (g page) set(root *yaml.Node, p path, value *yaml.Node) string {
	parent := entry{value: root}
	for i, name := range p {
		e, exists := lookup(parent.value, name)
		if !exists || !slices.Contains(parent.value.Content, e.key) {
			if value == nil {
				return g.splice(0, 0)
			}
			return g.insert(parent, with(&yaml.Node{}, p[i:], value), indentOf(root))
		}
		// The library also breaks lines at a lone CR, and at Unicode's separators.
		if e.key.Line > len(g.lines) || e.value.Line > len(g.lines)+1 {
			return ""
		}
		if i == len(p)-1 && value == nil && isBlockMap(parent.value) {
			return g.splice(e.key.Line-1, g.end(e.key))
		}
		parent = e
	}
	if value == nil {
		return ""
	}
	return g.replace(parent.value, value)
}

// end returns the index of the line after the last one that is indented under key.
func (g page) end(key *yaml.Node) int {
	end := key.Line
	for i := end; i < len(g.lines); i++ {
		content := strings.TrimLeft(g.lines[i], " ")
		switch {
		case strings.TrimSpace(content) == "":
		case len(g.lines[i])-len(content) >= key.Column:
			end = i + 1
		case content[0] != '#':
			return end
		}
	}
	return end
}

// insert adds the keys of a map after those of parent.
func (g page) insert(parent entry, addition *yaml.Node, step int) string {
	at, indent := len(g.lines), 0
	switch {
	case isBlockMap(parent.value):
		indent = parent.value.Content[0].Column - 1
		if parent.key != nil {
			at = g.end(parent.key)
		}
	case parent.key != nil && len(resolve(parent.value).Content) == 0:
		line := &g.lines[parent.key.Line-1]
		*line = emptyToken().ReplaceAllString(*line, "$1$3")
		at, indent = g.end(parent.key), parent.key.Column-1+step
	default:
		return ""
	}
	text, err := writeYAML(addition, step)
	if err != nil {
		return ""
	}
	var added []string
	for line := range strings.Lines(text) {
		added = append(added, strings.Repeat(" ", indent)+strings.TrimSuffix(line, "\n")+g.newline)
	}
	return g.splice(at, at, added...)
}

// replace swaps one scalar for another.
func (g page) replace(old, value *yaml.Node) string {
	text, err := writeYAML(value, defaultIndent)
	if err != nil || old.Line > len(g.lines) {
		return ""
	}
	line := []rune(g.lines[old.Line-1])
	if old.Column > len(line) {
		return ""
	}
	before, rest := string(line[:old.Column-1]), string(line[old.Column-1:])
	if strings.HasSuffix(before, ":") {
		before += " "
	}
	return g.splice(old.Line-1, old.Line, before+strings.TrimSpace(text)+rest[len(scalarToken().FindString(rest)):])
}

func (g page) splice(from, to int, lines ...string) string {
	return strings.Join(slices.Concat(g.lines[:from], lines, g.lines[to:]), "")
}
