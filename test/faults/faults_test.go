package faults

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// sound has a conflict, and two writes without an answer, of which one took effect late.
func sound() History {
	return History{
		Operations: []Operation{
			{Key: "a", Outcome: Written, Token: "x", Call: 1, Return: 2},
			{Key: "a", Outcome: Conflict, Token: "y", Call: 1, Return: 3},
			{Key: "a", Outcome: Unknown, List: "x ", Token: "z", Call: 4, Return: 5},
			{Key: "a", Outcome: Unknown, List: "x ", Token: "never", Call: 4, Return: 5},
			{Key: "a", Outcome: Read, List: "x ", Call: 6, Return: 7},
			{Key: "a", Outcome: Written, List: "x z ", Token: "w", Call: 8, Return: 9},
		},
		Events: []Event{{"a", "", true}, {"a", "x ", false}, {"a", "x z ", false}, {"a", "x z w ", false}},
		Final:  map[string]string{"a": "x z w "},
	}
}

func TestTheCheckFindsEachKindOfWrong(t *testing.T) {
	if err := sound().Check(t.TempDir()); err != nil {
		t.Fatal(err)
	}
	const illegal = "Porcupine finds the history illegal"
	for name, test := range map[string]struct {
		spoil func(*History)
		want  []string
	}{
		"a lost write":              {func(h *History) { h.Final["a"] = "x z " }, []string{"the write w was acknowledged", illegal, "did not last"}},
		"a stale read":              {func(h *History) { h.Operations[4].List = "" }, []string{illegal}},
		"a read of what was undone": {func(h *History) { h.Operations[4].List = "x never " }, []string{illegal}},
		"a conflict with nothing":   {func(h *History) { h.Operations[1].Call, h.Operations[1].Return = 0, 0 }, []string{illegal}},
		"a write that nobody made":  {func(h *History) { h.Operations = h.Operations[:5] }, []string{illegal}},
		"a missed event":            {func(h *History) { h.Events = slices.Delete(h.Events, 2, 3) }, []string{"from a list of 1 to one of 3"}},
		"an event twice":            {func(h *History) { h.Events = append(h.Events, h.Events[3]) }, []string{"from a list of 3 to one of 3"}},
		"a stale list":              {func(h *History) { h.Events = append(h.Events, Event{"a", "x ", true}) }, []string{"from a list of 3 to one of 1"}},
		"a watch that stops":        {func(h *History) { h.Events = h.Events[:3] }, []string{"stopped at a list of 2"}},
	} {
		h := sound()
		test.spoil(&h)
		err := h.Check(t.TempDir())
		for _, words := range test.want {
			if err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("%s: got %v; want %q", name, err, words)
			}
		}
	}
}

func TestAPlanDealsTheDeckAndKeepsAQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.Uint64().Draw(t, "seed")
		plan := Plan(seed)
		if !reflect.DeepEqual(plan, Plan(seed)) {
			t.Fatal("one seed gives two plans")
		}
		nodes, servers := map[string]bool{"cp1": true, "cp2": true, "cp3": true, "w1": true}, ControlPlanes
		var dealt []Kind
		for _, f := range slices.Concat(plan...) {
			if dealt = append(dealt, f.Kind); nodes[f.Node] == (f.Kind == Add) {
				t.Fatalf("%v, with the nodes %v", f, nodes)
			}
			nodes[f.Node] = f.Kind != Remove && f.Kind != RemoveDead
			if !IsServer(f.Node) {
				continue
			}
			if slices.Contains([]Kind{Wipe, Remove, RemoveDead}, f.Kind) && servers < 3 {
				t.Fatalf("%v, of %d servers", f, servers)
			}
			servers += map[Kind]int{Add: 1, Remove: -1, RemoveDead: -1}[f.Kind]
		}
		if !slices.Equal(slices.Sorted(slices.Values(dealt)), slices.Sorted(slices.Values(deck))) {
			t.Fatalf("it deals %v", dealt)
		}
	})
}
