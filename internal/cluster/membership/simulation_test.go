package membership

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const simulatedPatience = 30 * time.Second

// machine is one etcd node. Only cluster and seat are on its disk.
type machine struct {
	name    string
	up, cut bool
	// founder is the one named in its config. A wiped machine gets the same config again.
	founder string
	cluster int
	seat    uint64
	applied uint64
}

// world is a model of raft in which faults come between the decisions. A stop
// is two steps, approval and act, so that other decisions can come between those.
type world struct {
	machines []*machine
	members  Members
	cluster  int
	lastID   uint64
	index    uint64
	now      time.Time
	progress Progress
	// key is the holder of the disruption key, and stopping is set until it has stopped.
	key      *machine
	stopping bool
	// shaken is set if a fault came after the pending stop was approved.
	shaken bool
}

func (w *world) machine(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

func (w *world) runs(member Member) bool {
	m := w.machine(member.Name)
	return m.up && !m.cut && m.seat == member.ID
}

// quorate is the model's own count, apart from the code under test.
func (w *world) quorate() bool {
	margin := 0
	for _, member := range w.members {
		if !member.Learner && w.runs(member) {
			margin++
		} else if !member.Learner {
			margin--
		}
	}
	return margin > 0
}

func (w *world) observe() Members {
	seen := slices.Clone(w.members)
	for i := range seen {
		if seen[i].Healthy = w.runs(seen[i]); seen[i].Healthy {
			seen[i].Applied = w.machine(seen[i].Name).applied
		}
	}
	return seen
}

// act makes a change of ours, which must leave a quorum where there was one.
func (w *world) act(t *rapid.T, what string, change func()) {
	had := w.quorate()
	change()
	if had && !w.quorate() {
		t.Fatalf("%s cost quorum: %+v", what, w.observe())
	}
}

func (w *world) found(t *rapid.T, m *machine) {
	var others []Answer
	for _, other := range w.machines {
		if answered := other.up && other.cut == m.cut; other != m {
			others = append(others, Answer{Name: other.name, Etcd: true, Answered: answered, Remembers: answered && other.cluster != 0})
		}
	}
	if may, _ := MayFound(m.name, m.founder, others); !may {
		return
	}
	if slices.ContainsFunc(w.machines, func(other *machine) bool { return other.cluster != 0 }) {
		t.Fatalf("%s founded a second cluster", m.name)
	}
	w.cluster, w.lastID, w.key, w.stopping = w.cluster+1, w.lastID+1, nil, false
	m.cluster, m.seat = w.cluster, w.lastID
	w.members = Members{{ID: m.seat, Name: m.name, Started: true}}
}

// work is one pass of a machine's own controllers.
func (w *world) work(t *rapid.T, m *machine) {
	if m.up && m.cluster == 0 {
		w.found(t, m)
	}
	if !m.up || m.cut || !w.quorate() {
		return
	}
	m.cluster = w.cluster
	if i := slices.IndexFunc(w.members, func(member Member) bool { return member.ID == m.seat }); i >= 0 {
		w.members[i].Started, m.applied = true, w.index
		return
	}
	m.seat, m.applied = 0, 0
	switch step, about := w.observe().Join(m.name); step {
	case Add:
		w.lastID++
		w.act(t, "adding "+m.name, func() { w.members = append(w.members, Member{ID: w.lastID, Name: m.name, Learner: true}) })
	case Resume:
		m.seat = about.ID
	case Remove:
		w.remove(t, m)
	case Wait, Promote:
	}
}

func (w *world) remove(t *rapid.T, m *machine) {
	seen := w.observe()
	if w.quorate() && seen.MayRemove(m.name) == nil && (!seen.Disrupts(m.name) || w.key == nil) {
		w.act(t, "removing "+m.name, func() { w.drop(m.name) })
	}
}

func (w *world) drop(name string) {
	w.members = slices.DeleteFunc(w.members, func(member Member) bool { return member.Name == name })
}

func (w *world) lead(t *rapid.T) {
	w.now = w.now.Add(simulatedPatience / 3)
	if !w.quorate() {
		return
	}
	seen := w.observe()
	if w.key != nil && !w.stopping {
		if held, listed := seen.Named(w.key.name); !listed || held.Learner || held.Healthy {
			w.key = nil
		}
	}
	learner, ok := seen.Learner()
	if !ok {
		return
	}
	var step Step
	step, w.progress = w.progress.Review(learner, w.index, w.now, simulatedPatience)
	w.act(t, "reviewing "+learner.Name, func() {
		if step == Remove {
			w.drop(learner.Name)
		}
		for i := range w.members {
			w.members[i].Learner = w.members[i].Learner && step != Promote
		}
	})
}

// reboot leaves out the lone member, whose stop is allowed to interrupt the cluster.
func (w *world) reboot(t *rapid.T, m *machine) {
	seen := w.observe()
	_, hasPeer := seen.Successor(m.name)
	switch {
	case w.stopping && w.shaken:
		w.key.up, w.stopping = false, false
	case w.stopping:
		w.act(t, "stopping "+w.key.name, func() { w.key.up, w.stopping = false, false })
	case w.key == nil && hasPeer && w.quorate() && seen.Disrupts(m.name) && seen.MayStop(m.name, false) == nil:
		w.key, w.stopping, w.shaken = m, true, false
	}
}

func (w *world) fault(t *rapid.T, m *machine) {
	w.shaken = true
	switch rapid.IntRange(0, 2).Draw(t, "fault") {
	case 0:
		m.up = false
	case 1:
		m.cut = true
	default:
		m.cluster, m.seat, m.applied = 0, 0, 0
	}
}

func (w *world) settle(t *rapid.T, rounds int) {
	for range rounds {
		for _, m := range w.machines {
			w.work(t, m)
		}
		w.lead(t)
	}
}

func (w *world) step(t *rapid.T) {
	m := w.machines[rapid.IntRange(0, len(w.machines)-1).Draw(t, "machine")]
	switch rapid.IntRange(0, 9).Draw(t, "step") {
	case 0:
		w.fault(t, m)
	case 1:
		m.up, m.cut = true, false
	case 2:
		w.remove(t, m)
	case 3, 4:
		w.reboot(t, m)
	case 5:
		w.index++
		w.lead(t)
	case 6, 7:
		w.work(t, m)
	default:
		w.settle(t, 4)
	}
}

func TestNoSecondClusterAndNoQuorumLostByOurOwnAction(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{index: 1}
		for i := range rapid.IntRange(1, 5).Draw(t, "machines") {
			w.machines = append(w.machines, &machine{name: fmt.Sprint("n", i), founder: "n0", up: true})
		}
		for range rapid.IntRange(20, 200).Draw(t, "steps") {
			w.step(t)
		}

		// Once the faults end, a cluster that still has a quorum takes everyone back.
		w.stopping = false
		for _, m := range w.machines {
			m.up, m.cut = true, false
		}
		if w.settle(t, 60); !w.quorate() {
			return
		}
		seen := w.observe()
		for _, m := range w.machines {
			if !seen.Disrupts(m.name) {
				t.Fatalf("%s never became a healthy voter: %+v", m.name, seen)
			}
		}
	})
}
