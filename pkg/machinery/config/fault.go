package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// Fault is one thing wrong with a cluster file.
type Fault struct {
	// File is empty for values that came from no file.
	File string `json:"file,omitempty"`
	// Line and Column start at 1. They are 0 for a fault of the whole file.
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
}

// String writes the fault as compilers do, so that editors can jump to it.
func (f Fault) String() string {
	switch {
	case f.File == "":
		return f.Message
	case f.Line == 0:
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", f.File, f.Line, f.Column, f.Message)
}

// Faults is the error that parsing and validation return, in the order of the file.
type Faults []Fault

// Error gives each fault a line.
func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String()
	}
	return strings.Join(lines, "\n")
}

// maxFaults keeps a file that is nothing but faults from filling the memory with their messages.
const maxFaults = 1000

// path leads to a value by its keys, and by "[0]" and so on in lists.
type path []string

func (p path) to(keys ...string) path { return slices.Concat(p, keys) }
func (p path) item(index int) path    { return p.to(fmt.Sprintf("[%d]", index)) }
func (p path) id() string             { return strings.Join(p, "\x00") }

// String names the value as a message would: "the file", "node cp1", "labels.zone of node cp1".
func (p path) String() string {
	switch {
	case len(p) == 0:
		return "the file"
	case p[0] == "nodes" && len(p) == 2:
		return "node " + plain(p[1])
	case p[0] == "nodes" && len(p) > 2:
		return p[2:].dotted() + " of " + p[:2].String()
	}
	return p.dotted()
}

func (p path) dotted() string {
	keys := make([]string, len(p))
	for i, key := range p {
		keys[i] = plain(key)
	}
	return strings.ReplaceAll(strings.Join(keys, "."), ".[", "[")
}

// quote shows text from the file without letting it flood or steer a terminal.
func quote(text string) string {
	const longest = 80
	if len(text) > longest {
		return fmt.Sprintf("%.*q...", longest, text)
	}
	return fmt.Sprintf("%q", text)
}

// plain is quote, without the marks where the text needs none.
func plain(text string) string {
	if quoted := quote(text); text == "" || quoted != `"`+text+`"` {
		return quoted
	}
	return text
}

// report collects the faults of one file. Its zero value serves for values that came from no file.
type report struct {
	file   string
	root   *yaml.Node
	faults Faults
	// places says where each decoded value stands.
	places map[string]entry
	// broken holds the values that could not be decoded. What follows from their
	// absence is no fault of its own.
	broken   map[string]bool
	overflow bool
}

func newReport(file string, root *yaml.Node) *report {
	return &report{file: file, root: root, places: map[string]entry{}, broken: map[string]bool{}}
}

func (r *report) at(n *yaml.Node, format string, args ...any) {
	if len(r.faults) == maxFaults {
		r.overflow = true
		return
	}
	fault := Fault{File: r.file, Message: fmt.Sprintf(format, args...)}
	if n != nil {
		fault.Line, fault.Column = n.Line, n.Column
	}
	r.faults = append(r.faults, fault)
}

// value reports a fault of the value at p, or of what surrounds it if the file leaves it out.
func (r *report) value(p path, format string, args ...any) {
	if r.isBroken(p) {
		return
	}
	if place, ok := r.places[p.id()]; ok && !isNull(place.value) {
		r.at(place.value, format, args...)
		return
	}
	r.key(p, format, args...)
}

// key reports a fault of the last key of p.
func (r *report) key(p path, format string, args ...any) {
	for ; len(p) > 0; p = p[:len(p)-1] {
		if place, ok := r.places[p.id()]; ok {
			r.at(place.key, format, args...)
			return
		}
	}
	r.at(r.root, format, args...)
}

func (r *report) isBroken(p path) bool {
	for length := range len(p) + 1 {
		if r.broken[p[:length].id()] {
			return true
		}
	}
	return false
}

func (r *report) written(p path) bool {
	place, ok := r.places[p.id()]
	return ok && !isNull(place.value)
}

func (r *report) err() error {
	if len(r.faults) == 0 {
		return nil
	}
	slices.SortStableFunc(r.faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	faults := slices.Compact(r.faults)
	if r.overflow {
		faults = append(faults, Fault{File: r.file, Message: "there are more faults; mend these first"})
	}
	return faults
}

// closest returns the choice that word is most likely a slip for, or "".
func closest(word string, choices []string) string {
	fold := strings.NewReplacer("-", "", "_", "", " ", "", "\u00a0", "")
	if len(word) > 64 {
		return ""
	}
	word = strings.ToLower(fold.Replace(word))
	best, least := "", min(len(word)/2, 2+len(word)/8)+1
	for _, choice := range choices {
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(fold.Replace(choice))); distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// advise ends a message about a word that is none of the choices.
func advise(word string, choices []string) string {
	if guess := closest(word, choices); guess != "" {
		return fmt.Sprintf("did you mean %q?", guess)
	}
	if len(choices) == 1 {
		return "expected " + choices[0]
	}
	return "expected one of " + strings.Join(choices, ", ")
}
