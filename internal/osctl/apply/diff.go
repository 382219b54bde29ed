package apply

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Change is one difference between two configs, fit to be shown. Scripts rely on its names.
type Change struct {
	// Field has its name in the cluster file.
	Field string `json:"field,omitempty"`
	From  string `json:"from,omitempty"`
	To    string `json:"to,omitempty"`
	// Note says what happens, if From and To cannot.
	Note string `json:"note,omitempty"`
	// Restarts names the services that the change starts, stops or restarts.
	Restarts []string `json:"restarts,omitempty"`
	// Effect says what else it disturbs.
	Effect string `json:"effect,omitempty"`

	// was and want are the values themselves.
	was, want string
	risk      risk
}

var secretsChange = Change{Field: "secrets", Note: "replaced", Effect: "restarts the services whose keys differ"}

// String leaves out the consequences.
func (c Change) String() string {
	switch {
	case c.Field == "":
		return c.Note
	case c.Note != "":
		return c.Field + ": " + c.Note
	}
	return fmt.Sprintf("%s: %s -> %s", c.Field, c.From, c.To)
}

// Explained is String with the consequences.
func (c Change) Explained() string {
	var words []string
	if len(c.Restarts) > 0 {
		words = append(words, "restarts "+strings.Join(c.Restarts, ", "))
	}
	if c.Effect != "" {
		words = append(words, c.Effect)
	}
	return fmt.Sprintf("%s  [%s]", c, cmp.Or(strings.Join(words, "; "), "restarts nothing"))
}

func list(changes []Change, form func(Change) string, separator string) string {
	lines := make([]string, len(changes))
	for i, c := range changes {
		lines[i] = form(c)
	}
	return strings.Join(lines, separator)
}

// Summary names the first few fields of changes.
func Summary(changes []Change) string {
	const most = 4
	fields := list(changes[:min(len(changes), most)], func(c Change) string { return c.Field }, ", ")
	if len(changes) > most {
		return fmt.Sprintf("%s and %d more", fields, len(changes)-most)
	}
	return fields
}

// settingsChanges leaves out what is not from the cluster file.
func settingsChanges(was, want document.Settings) []Change {
	want.Generation, want.Founder = was.Generation, was.Founder
	declared := deployChanges(was.Deploy, want.Deploy)
	was.Deploy, want.Deploy = nil, nil
	changes := differences("", was, want)
	for i := range changes {
		changes[i].foresee(was, want)
	}
	return append(changes, declared...)
}

func trustChanges(was, want document.Trust) []Change {
	want.Generation = was.Generation
	changes := differences("trust", was, want)
	for i, c := range changes {
		if slices.Contains([]string{"trust.kubernetesCA", "trust.frontProxyCA", "trust.etcdCA"}, c.Field) {
			changes[i].Effect = "restarts the services that trust it"
		}
	}
	return changes
}

// differences lists the fields in which two documents differ.
func differences[T any](path string, was, want T) []Change {
	return diffJSON(path, encode(was), encode(want))
}

func diffJSON(path string, was, want json.RawMessage) (changes []Change) {
	if string(was) == string(want) {
		return nil
	}
	if before, after, ok := both[map[string]json.RawMessage](was, want); ok && len(before)+len(after) > 0 {
		keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			changes = append(changes, diffJSON(strings.TrimPrefix(path+"."+key, "."), before[key], after[key])...)
		}
		return changes
	}
	// A list of objects is taken apart, so that each value is shown or hidden by its own name.
	if before, after, ok := both[[]json.RawMessage](was, want); ok && path != "servers" && slices.ContainsFunc(slices.Concat(before, after), isObject) {
		padding := make([]json.RawMessage, max(len(before), len(after)))
		before, after = append(before, padding...), append(after, padding...)
		for i := range padding {
			changes = append(changes, diffJSON(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])...)
		}
		return changes
	}
	path = strings.TrimPrefix(path, "spec.")
	return []Change{{Field: path, From: show(path, was), To: show(path, want), was: string(was), want: string(want)}}
}

// both decodes two values, and takes one that is absent for empty.
func both[T any](was, want json.RawMessage) (before, after T, ok bool) {
	ok = (len(was) == 0 || json.Unmarshal(was, &before) == nil) && (len(want) == 0 || json.Unmarshal(want, &after) == nil)
	return before, after, ok
}

func isObject(value json.RawMessage) bool { return strings.HasPrefix(string(value), "{") }
