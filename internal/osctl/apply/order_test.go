package apply

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// turns reads one node from each text: its name, then words for what is set.
func turns(texts ...string) []turn {
	var nodes []turn
	for _, text := range texts {
		words := strings.Fields(text)
		has := func(word string) bool { return slices.Contains(words, word) }
		server := strings.HasPrefix(text, "cp")
		nodes = append(nodes, turn{
			name: words[0], server: server, etcd: server, ready: has("ready"), pending: has("pending"),
			connects: has("connects"), disturbed: has("disturbed"), lagging: has("lagging"),
		})
	}
	return nodes
}

func TestDue(t *testing.T) {
	for _, test := range []struct {
		name, now, awaited string
		nodes              []turn
	}{
		{"blank nodes go together", "cp1 cp2 w1", "", turns("cp1 pending connects", "cp2 pending connects", "w1 pending connects")},
		{"one server, all workers", "cp1 w1 w2", "cp1", turns("cp1 ready pending", "cp2 ready pending", "w1 ready pending", "w2 ready pending")},
		{"the next waits", "", "cp1", turns("cp1 disturbed", "cp2 ready pending connects")},
		{"and then goes", "cp2", "", turns("cp1 ready", "cp2 ready pending")},
		{"a dead server holds up nobody", "cp2", "", turns("cp1", "cp2 ready pending", "cp3 ready")},
		{"a broken server is mended at once", "cp1 cp3", "cp1", turns("cp1 ready pending", "cp2 ready pending", "cp3 pending")},
		{"a change that cost quorum does not spread", "", "cp1", turns("cp1 disturbed", "cp2 pending")},
		{"new addresses reach everyone", "cp2 cp3", "", turns("cp1 disturbed", "cp2 pending connects", "cp3 pending connects")},
		{"an earlier run stopped at cp1", "", "cp1", turns("cp1 lagging", "cp2 ready pending", "cp3 ready pending")},
		{"cp1 lacks only its place in the list", "cp2", "", turns("cp1 lagging", "cp2 ready pending connects", "cp3 ready")},
		{"the cluster is unhealthy anyway", "cp3", "", turns("cp1 lagging", "cp2", "cp3 ready pending")},
		{"a worker holds up no server", "cp1", "", turns("cp1 ready pending", "w1 disturbed", "w2 lagging")},
	} {
		t.Run(test.name, func(t *testing.T) {
			if now, awaited := due(test.nodes); strings.Join(now, " ") != test.now || awaited != test.awaited {
				t.Errorf("got %q awaiting %q, want %q awaiting %q", now, awaited, test.now, test.awaited)
			}
		})
	}
}

// The model is a cluster in which some servers have moved. It has quorum while
// most servers are up, and either stayed where they were or have the new list.
func TestARolloutEndsAndDisturbsOneServerAtATime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		moved := rapid.SliceOfN(rapid.Bool(), 1, 7).Draw(t, "moved")
		nodes, downFor := make([]turn, len(moved)), make([]int, len(moved))
		for i := range nodes {
			nodes[i] = turn{name: fmt.Sprint(i), server: true, etcd: true, pending: true, connects: slices.Contains(moved, true)}
		}
		for round := 0; slices.ContainsFunc(nodes, func(n turn) bool { return n.pending || !n.ready }); round++ {
			if round > 5*len(nodes) {
				t.Fatalf("stuck at %+v", nodes)
			}
			observe(nodes, moved, downFor)
			now, _ := due(nodes)
			disturbed := 0
			for i := range nodes {
				downFor[i]--
				if n := &nodes[i]; slices.Contains(now, n.name) {
					n.pending, n.disturbed, n.ready, downFor[i] = false, n.ready, false, rapid.IntRange(0, 3).Draw(t, "down")
				}
				if nodes[i].disturbed {
					disturbed++
				}
			}
			if disturbed > 1 {
				t.Fatalf("%d servers are disturbed: %+v", disturbed, nodes)
			}
		}
	})
}

func observe(nodes []turn, moved []bool, downFor []int) {
	works := func(i int) bool { return downFor[i] <= 0 && (!moved[i] || !nodes[i].pending) }
	working := 0
	for i := range nodes {
		if works(i) {
			working++
		}
	}
	for i := range nodes {
		nodes[i].ready = works(i) && working > len(nodes)/2
		nodes[i].disturbed = nodes[i].disturbed && !nodes[i].ready
	}
}
