package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// The limits of a cluster file.
const (
	// MaxSize is the most bytes that a file may have, before and after its aliases are expanded.
	MaxSize = 4 << 20
	// MaxDepth is how deeply maps and lists may nest.
	MaxDepth = 64
)

var tooDeep = fmt.Sprintf("maps and lists are nested more than %d deep here; flatten them", MaxDepth)

// source is a file that is sound as YAML and within the limits.
type source struct {
	text     string
	encoding encoding.Encoding
	// document keeps the comments around root.
	document *yaml.Node
	root     *yaml.Node
}

func read(file string, data []byte) (*source, error) {
	if len(data) > MaxSize {
		return nil, Faults{{File: file, Message: "the file is larger than 4 MiB, the limit for a cluster file; check that it is the right file"}}
	}
	enc := encodingOf(data)
	decoded, err := enc.NewDecoder().Bytes(data)
	if err != nil {
		return nil, Faults{{File: file, Message: "the file is not text; save it as UTF-8"}}
	}
	text := string(decoded)
	if fault, found := badCharacter(text); found {
		fault.File = file
		return nil, Faults{fault}
	}
	documents, err := parseYAML(plainSlashes(text))
	if err != nil {
		fault := syntaxFault(text, err)
		fault.File = file
		return nil, Faults{fault}
	}
	r := newReport(file, nil)
	switch len(documents) {
	case 0:
		return nil, Faults{{File: file, Line: 1, Column: 1, Message: "the file is empty; write one with: osctl init NAME"}}
	case 1:
		newGauge(r, len(text)).measure(documents[0].Content[0], 0)
	default:
		r.at(documents[1], `a second YAML document starts here, but a cluster file has one; remove the "---" line or the document`)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return &source{text: text, encoding: enc, document: documents[0], root: documents[0].Content[0]}, nil
}

// encodingOf goes by the byte order mark, which its encoder writes again.
func encodingOf(data []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return unicode.UTF8BOM
	}
	return encoding.Nop
}

// badCharacter finds what the YAML library would refuse without saying where.
func badCharacter(text string) (Fault, bool) {
	line, column := 1, 0
	for i, char := range text {
		column++
		switch {
		case char == '\n':
			line, column = line+1, 0
		case char == 0 || (char == utf8.RuneError && !strings.HasPrefix(text[i:], "\ufffd")):
			return Fault{Line: line, Column: column, Message: "the file is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8"}, true
		case isControl(char):
			return Fault{Line: line, Column: column, Message: fmt.Sprintf("the control character %U is not allowed; delete it", char)}, true
		}
	}
	return Fault{}, false
}

func isControl(char rune) bool {
	return (char < ' ' && char != '\t' && char != '\r') || (char >= 0x7f && char < 0xa0)
}

// parseYAML returns the first two documents that are not empty.
func parseYAML(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for len(documents) < 2 {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// extent is how much a value would take up with its aliases expanded.
type extent struct{ size, depth int }

// gauge enforces the limits without expanding anything: an alias can only name
// a value that came before it, whose extent is then known.
type gauge struct {
	report   *report
	anchored map[*yaml.Node]extent
	total    int
}

func newGauge(r *report, size int) *gauge {
	return &gauge{report: r, anchored: map[*yaml.Node]extent{}, total: size}
}

// measure stops at the first fault. Above is the number of maps and lists around n.
func (g *gauge) measure(n *yaml.Node, above int) extent {
	if len(g.report.faults) > 0 {
		return extent{}
	}
	if n.Kind == yaml.AliasNode {
		return g.expand(n, above)
	}
	// No value can be written without a separator, such as ", ".
	e := extent{size: len(n.Value) + 2}
	if n.Kind != yaml.ScalarNode {
		if above == MaxDepth {
			g.report.at(n, "%s", tooDeep)
		}
		for _, child := range n.Content {
			inner := g.measure(child, above+1)
			e = extent{size: e.size + inner.size, depth: max(e.depth, inner.depth)}
		}
		e.depth++
	}
	if n.Anchor != "" {
		g.anchored[n] = e
	}
	return e
}

func (g *gauge) expand(alias *yaml.Node, above int) extent {
	e, known := g.anchored[alias.Alias]
	g.total += e.size
	switch {
	case !known:
		g.report.at(alias, "the alias *%s stands inside the value that it names, so it would expand for ever; remove it", plain(alias.Value))
	case g.total > MaxSize:
		g.report.at(alias, "aliases expand the file past its limit of 4 MiB here; put what the nodes share under defaults")
	case above+e.depth > MaxDepth:
		g.report.at(alias, "%s", tooDeep)
	}
	return e
}
