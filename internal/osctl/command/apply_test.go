package command_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func TestBlankNodesAreClaimedAsTheyBootAndOnlyOnce(t *testing.T) {
	l := newLab(t, "cp1", "cp2", "cp3", "w1")
	l.machines["cp1"].stop()
	run := l.start("apply-config")
	run.await(&run.stderr, "w1: waiting for a cluster")
	run.await(&run.stderr, "cp1: waiting for it to answer")
	l.machines["cp1"].start()
	contains(t, run.exits(cli.ExitOK).stdout.String(), "cp1 claimed 1", "cp3 claimed 1", "w1 claimed 1")
	l.events()
	contains(t, l.ok("apply-config"), "cp1 unchanged 1", "cp2 unchanged 1", "w1 unchanged 1")
	l.wantEvents()
}

func TestServersChangeOneAtATime(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	l.setDefaults("{labels: {zone: a}}")
	contains(t, l.ok("apply-config", "--dry-run"), `cp2: would change labels.zone: (none) -> "a"`)
	l.wantEvents()
	contains(t, l.ok("apply-config"), "cp3 changed 2")
	l.wantEvents("apply cp1", "apply cp2", "apply cp3")
	l.wantNoOverlap()
}

func TestAConfigThatAnOlderNodeCannotCarryOutStopsAtTheFirstServer(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	l.age("cp1")
	l.setDefaults("{sysctls: {vm.no_such_knob: 1}}")
	for range 2 {
		contains(t, l.fails("apply-config"), "cp1: the node cannot carry out its config: the kernel has no sysctl", "cp2, cp3: left unchanged")
	}
	l.wantEvents("apply cp1")
	l.edit("vm.no_such_knob", "vm.swappiness")
	contains(t, l.ok("apply-config"), "cp1 changed 3", "cp2 changed 2")
}

func TestASecondRunDoesNotGoPastAServerThatNeverRecovered(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	l.setDefaults("{labels: {stuck: always}}")
	for range 2 {
		run := l.start("apply-config")
		run.await(&run.stderr, "cp2: waiting for its turn, once cp1 is ready")
		run.await(&run.stderr, "cp1: waiting for the kubelet")
		run.interrupt()
		contains(t, run.exits(cli.ExitFailure).stderr.String(), "cp1: still waiting for the kubelet")
	}
	l.wantEvents("apply cp1")
}

func TestAllAddressesChangeAtOnce(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "cp3")
	for _, m := range l.machines {
		m.cycle(func() { m.address = strings.Replace(m.address, "10.5.", "10.6.", 1) })
	}
	l.edit("10.5.", "10.6.")
	contains(t, l.ok("apply-config"), "cp1 changed 2", "cp2 changed 2", "cp3 changed 2")
}

func TestANewServerChangesEveryNode(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.edit("\nnodes:\n", "\nnodes:\n  cp0: {address: 10.5.0.99}\n")
	l.boot("cp0", "10.5.0.99")
	contains(t, l.ok("apply-config"), "cp0 claimed 1", "cp1 changed 2", "w1 changed 2")
	if founder := l.machines["cp0"].config.Settings.Founder; founder != "" {
		t.Errorf("%s is named founder of a cluster that exists", founder)
	}
}

func TestAWipedNodeIsAdmitted(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	m := l.machines["cp1"]
	m.cycle(func() { m.wipe(); m.admission = 7 })
	contains(t, l.ok("apply-config"), "cp1 claimed 7", "cp2 unchanged 1")
}

func TestNoSecondClusterIsFounded(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.machines["cp1"].cycle(l.machines["cp1"].wipe)
	contains(t, l.fails("apply-config", "-n", "cp1"), "still remembered by w1", "osctl reset --force -n w1")
	l.wantEvents()
}

func TestADeadNodeIsNamedAfterTheOthersAreChanged(t *testing.T) {
	l := readyLab(t, "cp1", "w1", "w2")
	l.machines["w1"].stop()
	l.setDefaults("{labels: {zone: a}}")
	p, err := project.Open(l.project.File)
	l.must(err)
	err = apply.Run(t.Context(), p, apply.Options{Patience: time.Millisecond})
	contains(t, fmt.Sprint(err), "w1: not applied: no answer at 10.5.0.12:9345")
	contains(t, l.ok("apply-config", "-n", "cp1,w2"), "cp1 unchanged 2", "w2 unchanged 2")
}

func TestClaimCodes(t *testing.T) {
	l := newLab(t, "cp1", "w1")
	code := identity.NewClaimCode()
	l.do(func() { l.machines["w1"].code = code })
	contains(t, l.fails("apply-config"), "--claim w1=CODE")
	contains(t, l.fails("apply-config", "--claim", "w1="+identity.NewClaimCode().String()), "w1: the claim code is wrong")
	l.wantEvents()
	l.do(func() { l.machines["w1"].address = "10.5.0.77" })
	contains(t, l.ok("apply-config", "--claim", "w1="+code.String(), "--at", "w1=10.5.0.77"), "w1 claimed 1")
}

func TestAnotherClustersNodeIsLeftAlone(t *testing.T) {
	l := readyLab(t, "cp1")
	other, err := project.Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: l.project.Cluster.Nodes})
	l.must(err)
	foreign, err := other.Bundle("cp1")
	l.must(err)
	contains(t, l.fails("apply-config", "--signed", l.write("foreign", string(foreign))), "cp1: refused:", "another cluster")
	l.project = other
	l.serve()
	contains(t, l.fails("apply-config"), "cp1: the node belongs to another cluster")
	contains(t, l.fails("status"), "cp1: the node belongs to another cluster")
	contains(t, l.fails("status", "--wait"), "cp1: the node belongs to another cluster")
	l.wantEvents()
}

func TestAFixedSettingIsRefusedInTheNodesWords(t *testing.T) {
	l := readyLab(t, "cp1")
	l.edit("10.42.0.0", "10.52.0.0")
	contains(t, l.fails("apply-config", "--dry-run"), "cp1: refused: network.podCIDR cannot change")
	contains(t, l.fails("apply-config"), "cp1: refused: network.podCIDR cannot change")
}

func TestALostAnswerMakesNoSecondGeneration(t *testing.T) {
	l := newLab(t, "cp1")
	for generation := 1; generation <= 2; generation++ {
		l.do(func() { l.machines["cp1"].dropAnswer = true })
		contains(t, l.ok("apply-config"), fmt.Sprint(generation))
		l.wantEvents("apply cp1")
		l.setDefaults("{labels: {zone: a}}")
	}
}

func TestNodesAreReachedThroughAnyControlPlane(t *testing.T) {
	l := newLab(t, "cp1", "cp2", "w1", "nat")
	l.do(func() { l.machines["nat"].address = "10.9.0.1" })
	seed := l.write("seed", l.ok("render", "nat", "--format", "bundle"))
	l.ok("apply-config", "-n", "cp1,cp2,w1")
	l.ok("apply-config", "--signed", seed, "--at", "nat=10.9.0.1")
	l.do(func() { l.firewalled = []string{"w1", "cp1"} })
	contains(t, l.ok("apply-config"), "nat unchanged 1")
	l.setDefaults("{labels: {zone: a}}")
	contains(t, l.ok("apply-config"), "cp1 changed 2", "nat changed 2", "w1 changed 2")
	contains(t, l.ok("remove", "nat", "--yes"), "nat: removed and wiped")
}

func TestSignedSettings(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	second := l.write("second", l.ok("render", "w1"))
	contains(t, l.fails("apply-config", "--signed", second, "-n", "cp1"), `is for node "w1"`)
	contains(t, l.ok("apply-config", "--signed", second, "--dry-run"), "w1: would change, generation 2")
	l.wantEvents()
	contains(t, l.ok("apply-config", "--signed", second), "w1: changed, generation 2")
	contains(t, l.ok("apply-config", "--signed", l.write("third", l.ok("render", "w1"))), "generation 3")
	contains(t, l.fails("apply-config", "--signed", second), "older than the node's")
}

func TestTwoRunsDoNotOverwriteEachOther(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.machines["w1"].stop()
	first := l.start("apply-config")
	first.await(&first.stderr, "cp1: ready")
	l.setDefaults("{labels: {zone: a}}")
	l.ok("apply-config", "-n", "cp1")
	contains(t, first.exits(cli.ExitFailure).stderr.String(), "cp1: someone else applied another config")
	l.wantEvents("apply cp1")
}

func TestATrustChangeLeavesTheSettingsGenerationAlone(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.edit("  people:\n", "  people:\n    ci: {role: signer, key: "+l.project.Cluster.Trust.MachineCAs[0]+"}\n")
	contains(t, l.ok("apply-config"), "cp1 changed 1", "w1 changed 1")
	if trust := l.machines["w1"].config.Trust; trust.Generation != 2 || len(trust.People) != 2 {
		t.Errorf("w1 holds trust generation %d with %d people, want 2 and 2", trust.Generation, len(trust.People))
	}
}

func TestANewAdminGetsTheSecrets(t *testing.T) {
	l := readyLab(t, "cp1")
	ada := secrets.Key{Private: ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))}
	sealed := func() []byte {
		data, err := os.ReadFile(filepath.Join(l.project.Dir(), project.SecretsFileName))
		l.must(err)
		return data
	}
	wantOpens := func(want error) {
		t.Helper()
		if _, err := secrets.Open(sealed(), ada.Private); !errors.Is(err, want) {
			t.Fatalf("ada opens the secrets: %v, want %v", err, want)
		}
	}
	l.edit("  people:\n", "  people:\n    ada: {role: admin, key: "+ada.Public()+" ada@laptop}\n")
	contains(t, l.ok("apply-config", "--dry-run"), "secrets.age: would change let ada open it")
	wantOpens(secrets.ErrNotRecipient)
	contains(t, l.start("apply-config").exits(cli.ExitOK).stderr.String(), "secrets.age: encrypted anew, to let ada open it; commit it")
	wantOpens(nil)

	before := sealed()
	contains(t, l.ok("apply-config"), "cp1 unchanged 1")
	if !bytes.Equal(before, sealed()) {
		t.Error("a second run wrote the secrets again")
	}

	l.edit("ada: {role: admin", "ada: {role: signer")
	l.ok("apply-config")
	wantOpens(secrets.ErrNotRecipient)
	l.ok("kubeconfig")
}

func TestASilentNodeIsNotTakenForTheControlPlaneThatWouldRelay(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "w1")
	l.machines["cp1"].cycle(l.machines["cp1"].wipe)
	l.machines["cp2"].stop()
	contains(t, l.fails("status", "-n", "cp2"), "cp2: no answer at 10.5.0.12")
	// Taken for blank, cp2 would have osctl advise giving up a cluster whose data it holds.
	contains(t, l.ok("apply-config", "-n", "cp1", "--dry-run"), "cp1: would change")
}

func TestAServerIsAskedAgainWhoHasJoined(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	l.machines["w1"].stop()
	l.do(func() { l.machines["cp1"].failList = true })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := apply.Run(ctx, l.project, apply.Options{Patience: time.Millisecond})
	if contains(t, fmt.Sprint(err), "w1: not applied"); ctx.Err() != nil {
		t.Errorf("the run waited for a node that has joined until its time was up: %v", err)
	}
}
