package command_test

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const rootSize = 1 << 20

var (
	builder  = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	stranger = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
)

// image writes VERSION.tar beside the cluster file.
func (l *lab) image(version, kubernetes string, key ed25519.PrivateKey) (string, artifact.Release) {
	root, uki := l.write("root", strings.Repeat(version, rootSize)[:rootSize]), l.write("uki", version)
	s := artifact.Statement{Format: artifact.Format}
	var err error
	s.Root, err = oci.Measure(root)
	l.must(err)
	s.UKI, err = oci.Measure(uki)
	l.must(err)
	s.Release = artifact.Release{Version: version, Architecture: "amd64", RootHash: s.Root.SHA256, Kubernetes: kubernetes, Etcd: "v3.7.0"}
	envelope, err := artifact.Sign(s, key)
	l.must(err)
	path := l.project.Dir() + "/" + version + ".tar"
	l.must(oci.Write(path, envelope, root, uki))
	return path, s.Release
}

// install puts v1.0.0 on all machines, and returns the file of v1.1.0.
func (l *lab) install() string {
	_, first := l.image("v1.0.0", "v1.37.0", builder)
	l.do(func() {
		l.rollout.keys = []string{identity.FormatPublicKey(builder.Public().(ed25519.PublicKey))}
		for _, m := range l.machines {
			m.disk.running = wire(first)
		}
	})
	next, _ := l.image("v1.1.0", "v1.37.1", builder)
	return next
}

func (l *lab) setImage(image string) { l.edit("\nnodes:", "\nimage: "+image+"\nnodes:") }

func (l *lab) wantVersion(version string, cordoned ...string) {
	l.t.Helper()
	l.do(func() {
		for name, m := range l.machines {
			if d := m.disk; d.running.Version != version || d.onTrial || d.marked || d.cordoned != slices.Contains(cordoned, name) {
				l.t.Errorf("%s runs %s, want %s; on trial: %t, cordoned: %t", name, d.running.Version, version, d.onTrial, d.cordoned)
			}
		}
	})
	l.wantNoOverlap()
}

// reboots returns the nodes that were activated since the last look at the events.
func (l *lab) reboots() string {
	var names []string
	for _, event := range l.events() {
		if name, ok := strings.CutPrefix(event, "activate "); ok {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func (l *lab) wantReboots(want string) {
	l.t.Helper()
	if got := l.reboots(); got != want {
		l.t.Fatalf("rebooted %q, want %q", got, want)
	}
}

func TestUpgradeAndRollback(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3", "w1")
	next := l.install()
	l.setImage("v1.0.0.tar")
	l.do(func() { l.machines["cp3"].disk.cordoned, l.machines["w1"].disk.breakAt = true, rootSize/2 })
	contains(t, l.fails("rollback"), "no node holds a previous image")
	contains(t, l.ok("upgrade", "--image", next, "--dry-run"), "Plan to move to v1.1.0", "3. drain and reboot cp2 (v1.0.0)", "5. drain and reboot cp1")
	l.wantEvents()

	contains(t, l.ok("upgrade", "--image", next), "w1 v1.0.0 v1.1.0 changed")
	l.wantEvents("stage", "stage", "stage", "stage", "snapshot",
		"drain cp2", "activate cp2", "trial cp2", "uncordon cp2", "drain cp3", "activate cp3", "trial cp3",
		"drain cp1", "hand over cp1", "activate cp1", "trial cp1", "uncordon cp1", "drain w1", "activate w1", "trial w1", "uncordon w1")
	l.wantVersion("v1.1.0", "cp3")
	l.do(func() {
		if got := l.machines["w1"].disk.received; got != rootSize+len("v1.1.0") {
			t.Errorf("a broken transfer did not resume: %d bytes were sent", got)
		}
	})
	contains(t, l.file(), "image: "+next)
	contains(t, l.ok("upgrade", "-o", "json"), `"result": "unchanged"`, `"version": "v1.1.0"`)
	l.wantEvents()

	l.ok("rollback")
	l.wantReboots("w1 cp1 cp2 cp3")
	l.wantVersion("v1.0.0", "cp3")
	contains(t, l.file(), "image: v1.0.0.tar")
}

func TestUpgradeOfEveryShape(t *testing.T) {
	for shape, c := range map[string]struct {
		says   string
		drains bool
	}{"cp1": {}, "etcd1 etcd2 etcd3": {}, "cp1 etcd1": {says: "etcd has two members"}, "cp1 nat w1": {drains: true}} {
		t.Run(shape, func(t *testing.T) {
			l := newLab(t, strings.Fields(shape)...)
			if l.machines["nat"] != nil {
				l.bootWithBundle("nat")
			}
			l.ok("apply-config")
			run := l.start("upgrade", "--image", l.install(), "--max-unavailable", "2").exits(cli.ExitOK)
			contains(t, run.stderr.String(), c.says)
			l.wantVersion("v1.1.0")
			if events := l.events(); slices.Contains(events, "drain cp1") != c.drains {
				t.Errorf("the machines saw %q", events)
			}
		})
	}
}

func TestUpgradeGoesOnAfterAKill(t *testing.T) {
	for _, event := range []string{"stage", "snapshot", "drain cp2", "activate cp2", "trial cp2", "uncordon cp2", "hand over cp1", "activate cp1", "drain w1", "trial w1"} {
		t.Run(event, func(t *testing.T) {
			l := readyLab(t, "cp1", "cp2", "w1")
			next := l.install()
			l.killAt(event, "upgrade", "--image", next)
			l.ok("upgrade", "--image", next)
			l.wantVersion("v1.1.0")
			l.wantReboots("cp2 cp1 w1")
		})
	}
}

func (l *lab) killAt(event string, args ...string) {
	l.t.Helper()
	var run *invocation
	l.do(func() {
		run = l.start(args...)
		l.rollout.step = func(now string) {
			if now == event {
				l.rollout.killed = true
				run.interrupt()
			}
		}
	})
	run.exits(cli.ExitFailure)
	l.do(func() { l.rollout.killed, l.rollout.step = false, nil })
}

func TestRollbackGoesOnAfterAKill(t *testing.T) {
	for _, event := range []string{"trial w1", "trial cp1"} {
		t.Run(event, func(t *testing.T) {
			l := readyLab(t, "cp1", "w1")
			l.ok("upgrade", "--image", l.install())
			l.events()
			l.killAt(event, "rollback")
			contains(t, l.start("rollback").exits(cli.ExitOK).stderr.String(), "still names")
			l.wantVersion("v1.0.0")
			l.wantReboots("w1 cp1")
		})
	}
}

func TestALostAnswerToActivateRebootsOnce(t *testing.T) {
	l := readyLab(t, "cp1")
	next := l.install()
	l.do(func() {
		l.rollout.step = func(event string) { l.machines["cp1"].dropAnswer = event == "activate cp1" }
	})
	l.ok("upgrade", "--image", next)
	l.wantReboots("cp1")
}

func TestAFallbackStopsTheRollout(t *testing.T) {
	l := readyLab(t, "cp1", "w1", "w2")
	next := l.install()
	l.setImage("v1.1.0.tar")
	l.do(func() { l.machines["w1"].disk.failing = true })
	contains(t, l.fails("upgrade"), "w1: did not keep the image v1.1.0, and runs v1.0.0 again: the kernel panicked")
	l.wantReboots("cp1 w1")
	contains(t, l.ok("status"), "w1: the kernel panicked", "w2: image drift: runs v1.0.0")
	contains(t, l.ok("status", "-n", "w1", "-o", "json"), `"imageDrift": true`, `"upgradeFailure": "the kernel panicked"`)
	contains(t, l.ok("logs", "init", "-n", "w1", "--boot", "-1"), "last words")

	l.ok("rollback")
	l.wantReboots("cp1")
	l.wantVersion("v1.0.0")

	l.do(func() { l.machines["w1"].disk.failing = false })
	contains(t, l.start("upgrade", "--image", next).exits(cli.ExitOK).stderr.String(), "w1 tries this image again")
	l.wantVersion("v1.1.0")
}

func TestABudgetPausesOneRolloutAndASecondIsRefused(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	next := l.install()
	const budget = "PodDisruptionBudget default/db does not let pod default/db go"
	l.do(func() {
		l.rollout.step = func(event string) {
			if event == "uncordon cp1" {
				l.machines["w1"].disk.budget = budget
			}
		}
	})
	first := l.start("upgrade", "--image", next)
	first.await(&first.stderr, "held up: "+budget)
	contains(t, l.fails("upgrade", "--image", next), "another rollout is running (by admin")
	contains(t, l.fails("upgrade", "--image", next, "--dry-run"), "another rollout is running")
	l.do(func() { l.machines["w1"].disk.budget = "" })
	first.exits(cli.ExitOK)

	l.do(func() {
		l.rollout.step = func(string) { l.machines["w1"].disk.budget = budget }
	})
	contains(t, l.fails("rollback", "--drain-timeout", "1s"), "w1: cannot drain it: "+budget)
	contains(t, l.fails("rollback", "--dry-run"), "w1: "+budget)
	l.wantVersion("v1.1.0")
}

func TestADrainThatNeverAnswersEndsInTimeAndNamesTheBudget(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	const budget = "PodDisruptionBudget default/db does not let pod default/db go"
	l.do(func() {
		l.rollout.step = func(string) { l.machines["cp1"].disk.budget, l.machines["cp1"].disk.slowDrain = budget, true }
	})
	contains(t, l.fails("upgrade", "--image", l.install(), "--drain-timeout", "1s"), "cp1: cannot drain it: "+budget)
	l.wantVersion("v1.0.0")
}

func TestAWorkerRecoversFromTheRebootOfItsControlPlane(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	next := l.install()
	l.do(func() {
		l.rollout.step = func(event string) {
			if event == "activate cp1" {
				l.machines["w1"].disk.lagging = true
			}
		}
	})
	for _, c := range []struct {
		args          []string
		before, after string
	}{{[]string{"upgrade", "--image", next}, "cp1", "w1"}, {[]string{"rollback"}, "w1 cp1", ""}} {
		run := l.start(c.args...)
		run.await(&run.stderr, "waiting for w1, which waits for the kubelet")
		l.wantReboots(c.before)
		l.do(func() { l.machines["w1"].disk.lagging = false })
		run.exits(cli.ExitOK)
		l.wantReboots(c.after)
	}
}

func TestWhatBlocksAnUpgradeChangesNothing(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	path, _ := l.image("v1.2.0", "v1.37.0", stranger)
	contains(t, l.fails("upgrade", "--image", path), "cp1: cannot change its image: it has no disk")
	next := l.install()
	contains(t, l.fails("upgrade", "--image", path), "trust.imageKeys")
	contains(t, l.ok("image", "inspect", path), "version: v1.2.0", identity.FormatPublicKey(stranger.Public().(ed25519.PublicKey)))
	contains(t, l.fails("upgrade", "--image", l.write("empty.tar", "")), "empty.tar")
	path, _ = l.image("v3.0.0", "v1.39.0", builder)
	contains(t, l.fails("upgrade", "--image", path), "cannot skip a minor version")
	path, _ = l.image("v2.0.0", "v1.38.0", builder)
	contains(t, l.ok("upgrade", "--image", path, "--dry-run"), "One way: Kubernetes moves from 1.37 to 1.38")
	l.machines["cp3"].stop()
	contains(t, l.fails("upgrade", "--image", next, "--dry-run"), "cp3: no answer", "member cp3, which is down")
	l.start("upgrade").exits(cli.ExitUsage)
	l.start("upgrade", "--image", next, "--max-unavailable", "0").exits(cli.ExitUsage)
	l.wantEvents()
}

func TestABlankNodeTakesTheImageBeforeItIsClaimed(t *testing.T) {
	l := newLab(t, "cp1")
	l.install()
	l.setImage("v1.1.0.tar")
	contains(t, l.ok("apply-config", "--dry-run"), "image: v1.0.0 -> v1.1.0")
	l.do(func() { l.machines["cp1"].disk.failing = true })
	contains(t, l.fails("apply-config"), "cannot be brought to the cluster file's image", "the kernel panicked")
	l.wantEvents("stage", "activate cp1", "trial cp1")
	l.do(func() { l.machines["cp1"].disk.failing = false })
	l.ok("apply-config")
	l.wantEvents("activate cp1", "trial cp1", "apply cp1")
	l.wantVersion("v1.1.0")
}

func TestANodeWithoutSlotsIsClaimedAsItIs(t *testing.T) {
	l := newLab(t, "cp1")
	l.setImage("missing.tar")
	l.ok("apply-config")
	l.wantEvents("apply cp1")
}

func (l *lab) bootWithBundle(name string) {
	data, err := l.project.Bundle(name)
	l.must(err)
	bundle, err := apply.ParseSigned(data)
	l.must(err)
	seeded, _, err := document.Accept(nil, bundle)
	l.must(err)
	l.do(func() { l.machines[name].config = seeded })
}
