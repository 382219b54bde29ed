package config_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

type edit func(data []byte) ([]byte, error)

func add(name, address string) edit {
	return func(data []byte) ([]byte, error) { return config.AddNode(data, name, config.Node{Address: address}) }
}

func remove(name string) edit {
	return func(data []byte) ([]byte, error) { return config.RemoveNode(data, name) }
}

func move(name, address string) edit {
	return func(data []byte) ([]byte, error) { return config.SetAddress(data, name, address) }
}

func TestEditsTouchOnlyTheirLines(t *testing.T) {
	// Each file is before+old+after, and must become before+now+after.
	tests := []struct {
		name                    string
		edit                    edit
		before, old, now, after string
	}{
		{"add", add("b", "hb"), "nodes:\n  a:\n    address: ha   # note\n", "", "  b:\n    address: hb\n", "\n# Last.\n" + named},
		{"add with wide indents", add("b", "hb"), named + "nodes:\n    a: {address: ha}\n", "", "    b:\n        address: hb\n", ""},
		{"add the first", add("a", "ha"), named + "\nnodes:", " {}  # none\n", "  # none\n  a:\n    address: ha\n", ""},
		{"add below an example", add("a", "ha"), named + "nodes:\n  # cp1:\n", "", "  a:\n    address: ha\n", "\nkind: Cluster\n"},
		{"add without nodes", add("a", "ha"), named + "\n# End.\n", "", "nodes:\n  a:\n    address: ha\n", ""},
		{"remove", remove("a"), named + "nodes:\n  # Rack 1.\n", "  a:\n    address: ha\n\n    roles:\n    - etcd\n", "", "\n  # Rack 2.\n  b: {address: hb}\n"},
		{"remove the last", remove("a"), named + "nodes:\n", "  a: {address: ha}\n", "", ""},
		{"move", move("a", "::1"), named + "nodes:\n  a:\n    address: ", `"ha"`, "::1", "    # note\n"},
		{"move in braces", move("a", "hb"), named + "nodes:\n  a: { address: ", "ha", "hb", ",  roles: [etcd] }\n"},
		{"give an address", move("w", "hw"), oneNode + "  w:\n    roles: [worker]\n", "", "    address: hw\n", "\n"},
		{"take an address", move("w", ""), oneNode + "  w:\n", "    address: hw\n", "", "    roles: [worker]\n\n"},
		{"move a shared node", move("a", "hc"), named + "nodes:\n  a: &a\n    address: ", "ha", "hc", "\n\n  b: {<<: *a, address: hb}\n"},
	}
	forms := map[string]func(string) string{
		"plain":  strings.Clone,
		"CRLF":   crlf,
		"BOM":    func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string { return utf16(unicode.LittleEndian, crlf(text)) },
	}
	for _, test := range tests {
		for name, form := range forms {
			t.Run(test.name+"/"+name, func(t *testing.T) {
				got := must(test.edit([]byte(form(test.before + test.old + test.after))))
				same(t, form(test.before+test.now+test.after), string(got))
			})
		}
	}
}

func TestEditsLeaveWhatAliasesShare(t *testing.T) {
	const file = oneNode + `  # Workers.
  a: &a
    roles: &r [worker] # no more
    labels: {spare: }
  b: *a
  c: {<<: *a, address: hc}
  d: {roles: *r}
`
	for name, test := range map[string]struct {
		edit   edit
		change func(nodes map[string]config.Node)
	}{
		"remove the anchor": {remove("a"), func(nodes map[string]config.Node) { delete(nodes, "a") }},
		"move the anchor":   {move("a", "h"), func(nodes map[string]config.Node) { nodes["a"] = config.Merge(nodes["a"], config.Node{Address: "h"}) }},
		"move an alias":     {move("b", "h"), func(nodes map[string]config.Node) { nodes["b"] = config.Merge(nodes["b"], config.Node{Address: "h"}) }},
	} {
		t.Run(name, func(t *testing.T) {
			want, got := parse(t, file), string(must(test.edit([]byte(file))))
			test.change(want.Nodes)
			same(t, asJSON(want), asJSON(parse(t, got)))
			if !strings.Contains(got, "# no more") || !strings.Contains(got, "# Workers.") || strings.Contains(got, "!!") {
				t.Errorf("comments were lost, or tags added:\n%s", got)
			}
		})
	}
}

func TestJSONStaysJSON(t *testing.T) {
	data := []byte(asJSON(parse(t, sample())))
	for _, edit := range []edit{add("cp2", "hb"), move("cp2", "hc"), move("w2", "hd"), remove("w1")} {
		if data = must(edit(data)); !json.Valid(data) {
			t.Fatalf("no longer JSON:\n%s", data)
		}
	}
	same(t, "hc", parse(t, string(data)).Nodes["cp2"].Address)
}

func TestEditsAreRefused(t *testing.T) {
	for want, edit := range map[string]edit{
		"already has a node":    add("cp1", "h"),
		"same address":          add("cp2", "192.0.2.11"),
		"not a valid node name": add("CP2", "h"),
		"has no address":        move("cp1", ""),
		"inside network.pod":    move("cp1", "10.42.0.1"),
		"no such node":          move("cp2", "h"),
	} {
		if _, err := edit([]byte(oneNode)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if _, err := remove("cp2")([]byte(oneNode)); !errors.Is(err, config.ErrNoNode) {
		t.Errorf("removing an absent node: %v", err)
	}
	for _, text := range []string{"", "[a]", "nodes: [a]", "nodes: {a: b}", oneNode + "  cp1:\n"} {
		if got, err := add("cp2", "h")([]byte(text)); err == nil {
			t.Errorf("%q was edited into %q", text, got)
		}
	}
}
