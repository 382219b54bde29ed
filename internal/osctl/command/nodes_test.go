package command_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func TestStatus(t *testing.T) {
	l := newLab(t, "cp1", "w1", "w2", "w3")
	l.ok("apply-config", "-n", "cp1,w3")
	l.machines["w2"].stop()
	l.edit("  w3:", "  w4:")
	l.machines["w3"].stop()
	run := l.start("status", "-o", "json").exits(cli.ExitFailure)
	contains(t, run.stdout.String(),
		`{ "nodes": [ { "name": "cp1", "address": "10.5.0.11", "roles": [ "etcd", "control-plane", "worker" ],
		"version": "v1.2.3", "generation": 1, "ready": true, "etcd": "voter", "waitingFor": "" }`,
		`"ready": false, "etcd": "none", "waitingFor": "a config, as the node is blank`,
		`"waitingFor": "contact: no answer at 10.5.0.13:9345`)
	contains(t, run.stderr.String(), "warning: w3: in the cluster, but not in", "w2: no answer at 10.5.0.13")
	if strings.Contains(run.stderr.String(), "long-gone") {
		t.Error("a tombstone is reported as a node")
	}
	contains(t, l.fails("status", "--wait", "--timeout", "300ms"), "w2: timed out after 300ms while waiting for")
}

func TestStatusWaits(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.machines["w1"].stop()
	run := l.start("status", "--wait")
	run.await(&run.stderr, "w1: waiting for it to answer")
	l.machines["w1"].start()
	contains(t, run.exits(cli.ExitOK).stdout.String(), "w1 10.5.0.12 worker v1.2.3 1 yes none -")
}

func TestGet(t *testing.T) {
	l := readyLab(t, "cp1")
	contains(t, l.ok("get", "things"), `cp1 a 1 {"n":1}`, "cp1 b 2 (sensitive)")
	want := `{"node":"cp1","kind":"things","id":"a","version":"1","owner":"o","spec":{"n":1}}` + "\n"
	if got := l.ok("get", "things", "-o", "json"); !strings.HasPrefix(got, want) {
		t.Errorf("got %s, want it to start with %s", got, want)
	}
	contains(t, l.fails("get", "thongs", "--watch"), `cp1: there is no kind "thongs"`)
	run := l.start("get", "things", "--watch")
	run.await(&run.stdout, "(sensitive)")
	l.machines["cp1"].cycle(nil)
	run.await(&run.stdout, "(sensitive)\ncp1  a")
	run.interrupt()
	run.exits(cli.ExitOK)
}

func TestLogsGoOnAfterARestartWithNoGapOrRepeat(t *testing.T) {
	l := readyLab(t, "cp1")
	m := l.machines["cp1"]
	l.do(func() { m.log = []string{"one\n", "two\n", "\x1b[31mthree\n"} })
	if got := l.ok("logs", "etcd"); got != "one\ntwo\nthree\n" {
		t.Errorf("the whole log is %q", got)
	}
	run := l.start("logs", "etcd", "--follow", "--tail", "2")
	run.await(&run.stdout, "three")
	m.cycle(func() { m.log = append(m.log, "four\n") })
	run.await(&run.stdout, "four")
	m.cycle(func() { m.log = []string{"new boot\n"} })
	run.await(&run.stdout, "new boot")
	run.interrupt()
	if got := run.exits(cli.ExitOK).stdout.String(); got != "two\nthree\nfour\nnew boot\n" {
		t.Errorf("the followed log is %q", got)
	}
}

func TestImages(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.do(func() { l.machines["w1"].dropAnswer = true })
	contains(t, l.ok("images", "load", l.write("demo.tar", strings.Repeat("x", 1<<20+1))), "cp1 demo - 1.0 MiB", "w1 demo - 1.0 MiB")
	contains(t, l.ok("images", "list", "-n", "w1", "-o", "json"), `"size": 1048577, "pinned": true`)
}

func TestRebootsTakeTurnsAndHappenOnce(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	l.do(func() { l.machines["cp2"].dropAnswer = true })
	contains(t, l.ok("reboot", "-n", "cp2,cp1"), "cp2: rebooted cp1: rebooted")
	l.wantEvents("reboot cp2", "reboot cp1")
	if boots := l.machines["cp1"].boots; boots != 1 {
		t.Errorf("reboot returned after %d boots", boots)
	}
	for _, service := range []string{"machined", "etcd"} {
		contains(t, l.ok("restart", service, "-n", "cp1,cp2"), "cp2: restarted "+service)
		l.wantEvents("restart cp1", "restart cp2")
	}
	l.wantNoOverlap()
}

func TestShutdown(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.do(func() { l.refusal = "etcd would lose its quorum" })
	contains(t, l.fails("shutdown", "-n", "cp1,w1"), "w1: etcd would lose its quorum", "cp1: left alone")
	l.ok("shutdown", "-n", "cp1,w1", "--force")
	l.wantEvents("shutdown w1", "shutdown cp1")
	contains(t, l.start("status").exits(cli.ExitFailure).stdout.String(), "cp1 10.5.0.11 etcd,control-plane,worker - - no")
}

func TestRemove(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "w1")
	l.edit("\nnodes:", "\n# The machines.\nnodes:")
	before := l.file()
	contains(t, l.fails("remove", "cp1"), "This takes cp1 out", "not confirmed")
	l.do(func() { l.refusal = "etcd would lose its quorum" })
	contains(t, l.fails("remove", "cp1", "--yes"), "cp1: not removed: etcd would lose its quorum")
	l.wantEvents()
	if l.file() != before {
		t.Error("a refusal changed the file")
	}

	l.do(func() { l.refusal = "" })
	contains(t, l.ok("remove", "cp1", "--yes"), "cp1: removed and wiped", "osctl apply-config")
	l.wantEvents("cp2 removes cp1", "reset cp1")
	l.machines["w1"].stop()
	contains(t, l.ok("remove", "w1", "--yes"), "w1: removed", "not wiped")
	l.ok("remove", "w1", "--yes")
	l.ok("remove", "never", "--yes")
	l.wantEvents("cp2 removes w1", "cp2 removes w1", "cp2 removes never")
	contains(t, l.fails("remove", "cp2", "--yes"), "cp2: not removed: it is the last etcd member")
	if file := l.file(); strings.Contains(file, "cp1") || strings.Contains(file, "w1:") || !strings.Contains(file, "# The machines.") {
		t.Errorf("the file is now:\n%s", file)
	}
}

func TestReset(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	l.do(func() { l.machines["cp2"].dropAnswer = true })
	contains(t, l.ok("reset", "-n", "cp2", "--yes"), "cp2: reset; it is blank")
	l.wantEvents("cp1 removes cp2", "reset cp2")
	l.do(func() { l.refusal = "it is the last member" })
	contains(t, l.fails("reset", "-n", "cp1", "--yes"), "cp1: not reset: it is the last member", "--force")
	contains(t, l.ok("reset", "-n", "cp1,cp2", "--yes", "--force"), "cp1: reset; it is blank", "cp2: blank already")
	l.wantEvents("reset cp1")
	contains(t, l.ok("apply-config"), "cp1 claimed 1", "cp2 claimed 1")
}
