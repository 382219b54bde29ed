package command_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func lacks(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, unwanted := range words {
		if strings.Contains(text, unwanted) {
			t.Errorf("%q is in:\n%s", unwanted, text)
		}
	}
}

// checkout returns the lab as seen from a second copy of the cluster file, as it is now.
func (l *lab) checkout() func(args ...string) *invocation {
	path := l.write("copy.yaml", l.file())
	return func(args ...string) *invocation { return l.startWith(path, args...) }
}

func TestADryRunSaysWhatRestartsAndHidesSecrets(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.setDefaults(`{labels: {zone: a}, apiServer: {args: {v: "2", oidc-client-secret: hunter2}}, nameservers: [192.0.2.53]}`)
	plan := l.ok("apply-config", "--dry-run")
	contains(t, plan, `cp1: would change apiServer.args.oidc-client-secret: (none) -> (hidden) [restarts apiserver]
		apiServer.args.v: (none) -> "2" [restarts apiserver] labels.zone: (none) -> "a" [restarts nothing]`,
		`w1: would change apiServer.args.oidc-client-secret: (none) -> (hidden) [restarts nothing]`, "the settings are tried")
	asJSON := l.ok("apply-config", "--dry-run", "-o", "json")
	contains(t, asJSON, `"name": "cp1", "result": "would change", "mode": "try"`, `"field": "apiServer.args.v", "from": "(none)", "to": "\"2\"", "restarts": [ "apiserver" ]`)
	l.wantEvents()
	run := l.start("apply-config").exits(cli.ExitOK)
	lacks(t, plan+asJSON+run.stderr.String()+l.ok("history", "2")+l.ok("history", "-o", "json"), "hunter2")
}

func TestAChangeThatIsUndoneGoesNoFurther(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	l.setDefaults("{apiServer: {args: {no-such-flag: 1}}}")
	for range 2 {
		stderr := l.fails("apply-config")
		contains(t, stderr, "cp1: the change was undone, and the node is back at generation 1: apiserver does not start", "cp2, cp3: left unchanged")
		lacks(t, stderr, "\x1b")
		l.wantEvents("apply cp1", "undo cp1")
	}
	contains(t, l.ok("status"), "1 yes voter", "cp1: generation 3 was undone: apiserver does not start", "cp2: config drift")
	contains(t, l.ok("status", "-o", "json"), `"configDrift": true, "driftFields": [ "apiServer.args.no-such-flag" ], "undoneGeneration": 3`)
	contains(t, l.fails("apply-config", "--signed", l.write("signed", l.ok("render", "cp1"))), "cp1: the change was undone")

	l.edit("no-such-flag", "v")
	contains(t, l.ok("apply-config"), "cp1 changed 5", "cp2 changed 2")
	l.wantNoOverlap()
	lacks(t, l.ok("status"), "drift", "undone")
}

func TestATunnelConfirmsNoAddressThatWasLost(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.edit("address: 10.5.0.12\n", "address: 10.5.0.12\n    links: {lan: {match: {driver: igb}, addresses: [10.5.0.99/24]}}\n")
	run := l.start("apply-config")
	run.await(&run.stderr, "w1: trying: links.lan")
	run.await(&run.stderr, "w1: waiting for it to answer")
	contains(t, l.ok("status"), "w1: generation 2 is being tried, in place of 1")
	l.do(func() { l.machines["w1"].undo("osctl did not reach the node") })
	contains(t, run.exits(cli.ExitFailure).stderr.String(), "w1: the change was undone", "osctl did not reach the node")
	if l.machines["w1"].confirmed {
		t.Error("the settings were confirmed")
	}
}

func TestARunConfirmsTheTrialOfOneThatWasInterrupted(t *testing.T) {
	l := readyLab(t, "cp1")
	l.renumber(11, 21)
	l.do(func() { l.firewalled = nil; l.onChange = func() { l.firewalled = []string{"cp1"} } })
	run := l.start("apply-config", "--at", "cp1=10.5.0.11")
	run.await(&run.stderr, "cp1: waiting for it to answer")
	run.interrupt()
	run.exits(cli.ExitFailure)
	l.do(func() { l.firewalled = nil })
	contains(t, l.ok("apply-config"), "cp1 unchanged 2")
	l.wantEvents("apply cp1")
}

func TestStagedSettingsAreShownAndCanBeDropped(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.setDefaults("{sysctls: {vm.swappiness: 1}}")
	for range 2 {
		contains(t, l.ok("apply-config", "--mode", "staged"), "cp1 staged 2", "w1 staged 2")
	}
	if events := l.events(); len(events) != 2 || !strings.HasPrefix(events[0], "stage") {
		t.Errorf("the machines saw %q", events)
	}
	contains(t, l.ok("status"), "cp1: generation 2 is staged for the next boot")
	contains(t, l.ok("status", "--wait", "-o", "json"), `"configDrift": true`, `"stagedGeneration": 2`)
	contains(t, l.fails("rotate", "all"), "it has staged settings, which this would apply now")
	contains(t, l.ok("apply-config", "-n", "w1"), "w1 changed 3")

	l.edit("{sysctls: {vm.swappiness: 1}}", "{}")
	contains(t, l.ok("apply-config", "--dry-run"), "cp1: would change drop generation 2")
	contains(t, l.ok("apply-config"), "cp1 changed 3")
	lacks(t, l.ok("status"), "staged")
}

func TestAModeIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.age("w1")
	l.setDefaults("{nameservers: [192.0.2.53]}")
	signed := l.write("signed", l.ok("render", "w1"))
	for _, mode := range []string{"try", "staged"} {
		contains(t, l.fails("apply-config", "--mode", mode), "w1: --mode "+mode+" is not possible, as the node's release")
		contains(t, l.fails("apply-config", "--mode", mode, "--signed", signed), "w1: --mode "+mode+" is not possible")
	}
	l.wantEvents()
	l.start("apply-config", "--mode", "later").exits(cli.ExitUsage)
	l.start("apply-config", "--try-timeout", "1s").exits(cli.ExitUsage)
	contains(t, l.start("apply-config").exits(cli.ExitOK).stderr.String(), "w1: warning: the network settings will not be undone")
	run := l.start("history").exits(cli.ExitFailure)
	contains(t, run.stdout.String()+run.stderr.String(), "admin applied nameservers", "w1: the node's release keeps no history")
}

func TestTrustHoldsEvenIfTheSettingsBesideItAreUndone(t *testing.T) {
	l := readyLab(t, "cp1")
	l.edit("  people:\n", "  people:\n    ci: {role: signer, key: "+l.project.Cluster.Trust.MachineCAs[0]+"}\n")
	l.setDefaults("{apiServer: {args: {no-such-flag: 1}}}")
	contains(t, l.ok("apply-config", "--dry-run"), "trust.people.ci.role", "apiServer.args")
	contains(t, l.fails("apply-config"), "the change was undone")
	contains(t, l.ok("status", "-o", "json"), `"driftFields": [ "apiServer.args.no-such-flag" ]`)
}

func TestHistory(t *testing.T) {
	l := readyLab(t, "cp1")
	l.setDefaults("{labels: {zone: a}}")
	l.ok("apply-config")
	l.edit("zone: a", "zone: b, rack: r")
	l.ok("apply-config")
	contains(t, l.ok("history"), "NODE GENERATION TIME SIGNED BY OUTCOME CHANGES cp1 1", "admin applied labels.rack, labels.zone")
	contains(t, l.ok("history", "3"), `cp1: generation 3, signed by admin, applied labels.rack: (none) -> "r" labels.zone: "a" -> "b"`)
	contains(t, l.ok("history", "3", "1"), `labels.zone: "b" -> (none)`)
	contains(t, l.fails("history", "9"), "cp1: its history has no generation 9")
	l.start("history", "cp1").exits(cli.ExitUsage)
}

func TestOfTwoRunsAtOnceOneWinsEverywhere(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3", "w1")
	l.setDefaults("{labels: {zone: b}}")
	other := l.checkout()
	l.edit("zone: b", "zone: a")
	// Both have seen the nodes before either may begin.
	l.do(func() {
		l.rollout.id, l.rollout.holder, l.rollout.renewed = "upgrade", "by ada", time.Now().Add(time.Hour)
	})
	runs := map[string]*invocation{"a": l.start("apply-config"), "b": other("apply-config")}
	for _, run := range runs {
		run.await(&run.stderr, "cp1: waiting for another change to end (by ada)")
	}
	l.wantEvents()
	l.do(func() { l.rollout.renewed = time.Time{} })
	winner, loser := "a", "b"
	if a, b := <-runs["a"].exit, <-runs["b"].exit; a+b != cli.ExitFailure {
		t.Fatalf("the runs ended with %d and %d\n%s%s", a, b, &runs["a"].stderr, &runs["b"].stderr)
	} else if b == cli.ExitOK {
		winner, loser = "b", "a"
	}
	contains(t, runs[loser].stderr.String(), "someone else applied another config meanwhile (generation 2, signed by admin", `labels.zone: "`+winner+`" -> "`+loser+`"`)
	for name, m := range l.machines {
		if settings := m.config.Settings; settings.Generation != 2 || settings.Spec.Labels["zone"] != winner {
			t.Errorf("%s has generation %d with %v, and %s won", name, settings.Generation, settings.Spec.Labels, winner)
		}
	}
}

func TestAFileThatWasSinceReplacedIsRefused(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	other, signed := l.checkout(), l.write("signed", l.ok("render", "w1"))
	past := time.Now().Add(-time.Minute)
	l.must(os.Chtimes(l.project.Dir()+"/copy.yaml", past, past))
	l.setDefaults("{labels: {zone: a}}")
	l.ok("apply-config")
	l.events()
	contains(t, other("apply-config").exits(cli.ExitFailure).stderr.String(),
		"copy.yaml lacks a change that was made since (generation 2, signed by admin at", `labels.zone: (none) -> "a"`, "--overwrite")
	dry := other("apply-config", "--dry-run").exits(cli.ExitFailure)
	contains(t, dry.stdout.String()+dry.stderr.String(), `cp1: would change labels.zone: "a" -> (none)`, "lacks a change")
	contains(t, l.fails("apply-config", "--signed", signed), "someone else applied a change", "generation 2, signed by admin", `labels.zone: "a" -> (none)`)
	l.wantEvents()
	contains(t, other("apply-config", "--overwrite").exits(cli.ExitOK).stdout.String(), "cp1 changed 3", "w1 changed 3")
}
