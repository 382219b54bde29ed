package config

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var (
	try   = Change{Terms: Terms{Confirm: time.Minute, Ready: time.Minute}}
	stage = Change{Stage: true}
)

// machine runs stores one after another on one STATE, without their controller.
type machine struct {
	*Store
	t      *testing.T
	state  string
	memory string
}

// newMachine keeps generation 1, which bob has signed.
func newMachine(t *testing.T) *machine {
	m := &machine{t: t, state: t.TempDir()}
	m.boot()
	bundle := must(document.ParseBundle(workerBundle(settings(1, bob))))
	bundle.Trust = trust(1, ada, bob)
	m.take(bundle, Change{})
	return m
}

func (m *machine) boot() { m.memory = m.t.TempDir(); m.restart() }

func (m *machine) restart() {
	m.Store = NewStore(func(string) ([]byte, error) { return nil, nil })
	m.runDir, m.graph, m.wake = m.memory, must(graph.New()), func() {}
	must(0, m.open(nil, m.state))
	m.dir = m.state
}

func (m *machine) offer(update document.Bundle, how Change) error {
	_, _, err := m.apply(update, how)
	return err
}

func (m *machine) take(update document.Bundle, how Change) {
	m.t.Helper()
	if err := m.offer(update, how); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) runs(generation uint64, reason string) {
	m.t.Helper()
	if got := m.running().Settings.Generation; got != generation || !strings.Contains(m.changes.Reason, reason) || (reason == "") != (m.changes.Reason == "") {
		m.t.Fatalf("the node runs generation %d after %q; want %d and %q", got, m.changes.Reason, generation, reason)
	}
}

func (m *machine) remembers(want ...string) {
	m.t.Helper()
	var got []string
	for _, r := range must(m.History()) {
		got = append(got, fmt.Sprint(r.Generation, " ", r.Outcome))
	}
	if !slices.Equal(got, want) {
		m.t.Fatalf("the history is %q, want %q", got, want)
	}
}

func only(generation uint64) document.Bundle {
	return document.Bundle{Settings: settings(generation, ada)}
}

func TestATrialOutlastsOneRestartAndNoBoot(t *testing.T) {
	m := newMachine(t)
	m.take(only(2), try)
	m.remembers("1 applied", "2 tried")
	m.restart()
	m.runs(2, "")
	m.restart()
	m.runs(1, "kept restarting")

	m.take(only(3), try)
	m.boot()
	m.runs(1, "went down")
	m.remembers("1 applied", "2 undone", "3 undone")
	if err := m.Confirm(3); err == nil || !strings.Contains(err.Error(), "already undone") {
		t.Errorf("a late confirmation: %v", err)
	}
	if err := m.offer(only(3), Change{}); err == nil || !strings.Contains(err.Error(), "older than the node's") {
		t.Errorf("the settings that were undone, once more: %v", err)
	}
}

func TestStagedSettingsWaitForABoot(t *testing.T) {
	m := newMachine(t)
	m.take(only(2), stage)
	m.take(only(3), stage)
	m.restart()
	m.runs(1, "")
	m.boot()
	m.runs(3, "")
	m.remembers("1 applied", "2 undone", "3 applied")
}

func TestARevocationHoldsWhateverIsPending(t *testing.T) {
	for _, how := range []Change{try, stage} {
		m := newMachine(t)
		if err := m.offer(document.Bundle{Trust: trust(2, ada), Settings: settings(2, ada)}, how); err == nil {
			t.Error("the node took settings with nothing valid to go back to")
		}
		m.take(document.Bundle{Settings: settings(2, bob)}, how)
		m.take(document.Bundle{Trust: trust(2, ada), Settings: settings(1, ada)}, Change{})
		m.runs(1, "not signed by anyone")
		m.boot()
		expect(t, m.Store, 2, 1, "")
	}
}

func TestTriedLabelsWait(t *testing.T) {
	m := newMachine(t)
	next := must(document.Peek[document.Settings](settings(2, ada)))
	next.Spec.Taints, next.Spec.Sysctls = map[string]string{"a": "NoExecute"}, map[string]string{"vm.swappiness": "1"}
	m.take(document.Bundle{Settings: must(document.Sign(next, ada))}, try)
	if cfg := m.running(); len(cfg.Settings.Spec.Taints) != 0 || len(cfg.Settings.Spec.Sysctls) != 1 || cfg.Kept().Generation != 1 {
		t.Errorf("on trial, the node runs %+v", cfg.Settings)
	}
	m.keep(m.state)
	if len(m.running().Settings.Spec.Taints) != 1 {
		t.Error("the taint did not come with the end of the trial")
	}
	next.Generation, next.Spec.Roles = 3, config.Roles{config.RoleWorker, config.RoleEtcd}
	if m.offer(document.Bundle{Settings: must(document.Sign(next, ada))}, try) == nil {
		t.Error("a change of roles is tried")
	}
}

func TestNothingLowersTrustOrTheHighestGeneration(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		m, trusted, highest := newMachine(t), uint64(1), uint64(1)
		for range rapid.IntRange(1, 6).Draw(r, "steps") {
			switch step := rapid.IntRange(0, 7).Draw(r, "step"); {
			case step < 3:
				update, raise := only(highest+1), rapid.Uint64Max(1).Draw(r, "trust")
				update.Trust, trusted, highest = trust(trusted+raise, ada, bob), trusted+raise, highest+1
				m.take(update, []Change{{}, try, stage}[step])
			case step == 3:
				m.boot()
			case step == 4:
				m.restart()
			case step == 5 && m.trial != nil:
				m.keep(m.state)
			case step == 6 && m.trial != nil:
				m.undo(m.state, "it failed")
			}
			// This is all that an earlier release reads.
			stored := must(document.Open(must(document.ParseBundle(must(os.ReadFile(bundlePath(m.state)))))))
			state := m.describe(m.running())
			if stored.Trust.Generation != trusted || state.Config.Trust.Generation != trusted || state.Highest != highest || stored.Settings.Generation != state.Config.Kept().Generation {
				r.Fatalf("with trust %d and settings up to %d, the node has %+v and stores %+v", trusted, highest, state, stored.Settings.Header)
			}
		}
	})
}

func TestTheHistoryIsBoundedAndKeepsWhatIsInForce(t *testing.T) {
	list := []Record{{Generation: 1, Outcome: Applied}}
	for generation := range uint64(2 * historyRecords) {
		list = trim(append(list, Record{Generation: generation + 2, Outcome: Undone}))
	}
	if len(list) != historyRecords || list[0].Generation != 1 {
		t.Errorf("%d records are left, from generation %d on", len(list), list[0].Generation)
	}
	if list = trim(append(list, Record{Outcome: Applied, Settings: make([]byte, historyBytes+1)})); len(list) != 2 {
		t.Errorf("%d records are left beside a huge one", len(list))
	}
}

func TestJudge(t *testing.T) {
	slow, fault := []graph.Wait{{Reason: "slow"}}, []graph.Wait{{Reason: "bad flag", Fault: true}}
	type look struct {
		second    int
		unsettled bool
		waits     []graph.Wait
		confirm   bool
	}
	guard := Terms{Ready: 100 * time.Second}
	both := Terms{Confirm: 10 * time.Second, Ready: 100 * time.Second}
	for name, test := range map[string]struct {
		terms Terms
		known []string
		looks []look
		want  string
	}{
		"it stays well":                {guard, nil, []look{{second: 1}, {second: 3}}, "keep"},
		"it has yet to act":            {guard, nil, []look{{second: 1, unsettled: true}, {second: 9, unsettled: true}, {second: 10}}, ""},
		"a gap between two waits":      {guard, nil, []look{{second: 1}, {second: 2, waits: slow}, {second: 3}}, ""},
		"a fault":                      {guard, nil, []look{{second: 1, waits: fault}}, "bad flag"},
		"perhaps the last config's":    {guard, nil, []look{{second: 1, waits: fault, unsettled: true}}, ""},
		"a fault that it had":          {guard, []string{"bad flag"}, []look{{second: 1, waits: fault}, {second: 3, waits: fault}}, "keep"},
		"never ready":                  {guard, nil, []look{{second: 100, waits: slow}, {second: 101, waits: slow}}, "still waiting for slow"},
		"nor was it before":            {guard, []string{"other"}, []look{{second: 101, waits: slow}, {second: 103, waits: slow}}, "keep"},
		"well, and out of reach":       {both, nil, []look{{second: 1}, {second: 10}, {second: 11}}, "did not reach"},
		"confirmed too early":          {both, nil, []look{{second: 1, confirm: true}, {second: 5}, {second: 12}}, "did not reach"},
		"confirmed":                    {both, nil, []look{{second: 1}, {second: 3, confirm: true}}, "keep"},
		"slow, and in reach all along": {both, nil, []look{{second: 9, waits: slow, confirm: true}, {second: 18, confirm: true}, {second: 20, confirm: true}}, "keep"},
	} {
		start := time.Now()
		trial, got := &trial{Terms: test.terms, known: test.known, began: start, contact: start}, ""
		for _, l := range test.looks {
			now := start.Add(time.Duration(l.second) * time.Second)
			if got != "" {
				t.Errorf("%s: ended early with %q", name, got)
			}
			if l.confirm {
				trial.contact = now
			}
			var keep bool
			if keep, got = trial.judge(now, !l.unsettled, l.waits); keep {
				got = "keep"
			}
		}
		if !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
