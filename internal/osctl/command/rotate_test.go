package command_test

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// quarrel names something of one node's that the other refuses.
func quarrel(a, b *document.Config) string {
	signs := func(bundle string) string { return strings.Split(bundle, "-----END")[0] }
	certificate, _ := x509.ParseCertificate(a.Secrets.APICertificate)
	if _, err := identity.VerifyNode(certificate, b.Trust.TrustID, b.Trust.MachineCAs); err != nil {
		return "API certificate"
	}
	if _, err := b.Trust.OpenSettings(a.Bundle.Settings); err != nil {
		return "settings"
	}
	if !strings.Contains(b.Trust.KubernetesCA, signs(a.Trust.KubernetesCA)) || !strings.Contains(b.Trust.EtcdCA, signs(a.Trust.EtcdCA)) {
		return "CA"
	}
	if ours, theirs := a.Secrets.ControlPlane, b.Secrets.ControlPlane; ours != nil && theirs != nil && !strings.Contains(fmt.Sprint(theirs.ServiceAccountKeys), ours.ServiceAccountKeys[0]) {
		return "tokens"
	}
	return ""
}

func (l *lab) wantPeace() {
	l.t.Helper()
	l.do(func() {
		for _, a := range l.machines {
			for _, b := range l.machines {
				if what := quarrel(a.config, b.config); what != "" {
					l.t.Fatalf("%s refuses the %s of %s", b.name, what, a.name)
				}
			}
			if a.config.Secrets.ControlPlane != nil && !a.decrypts(l.data.keyName()) {
				l.t.Fatalf("%s cannot read the Secrets", a.name)
			}
		}
	})
}

func TestRotatingAllSurvivesACutAfterEveryChange(t *testing.T) {
	l := readyLab(t, "cp1", "cp2", "w1")
	l.edit("\ntrust:", "\n# Ours.\ntrust:")
	before, runs := l.config("cp1"), 0
	for changes := 1; l.cutAfter(changes, "rotate", "all") != cli.ExitOK; runs++ {
		// The end is stored only once the nodes have it, so it takes a run that is cut later.
		if l.config("cp1").Trust.Rotations == 8 {
			changes++
		}
		if l.wantPeace(); runs > 100 {
			t.Fatal("it does not end")
		}
	}
	l.wantPeace()
	after := l.config("cp1")
	was, now := before.Secrets.ControlPlane, after.Secrets.ControlPlane
	all := fmt.Sprint(after.Trust, now, after.Secrets.EtcdCAKey, l.file())
	for _, old := range []string{
		before.Trust.MachineCAs[0], before.Trust.People["admin"].Key, before.Trust.KubernetesCA, before.Trust.FrontProxyCA, before.Trust.EtcdCA,
		was.KubernetesCAKey, was.ServiceAccountKeys[0], fmt.Sprint(was.EncryptionKeys[0]), "admin+",
	} {
		if strings.Contains(all, old) {
			t.Errorf("this is still there: %.60s", old)
		}
	}
	if after.Trust.Rotations != 8 || runs < 8 {
		t.Errorf("%d phases in %d runs", after.Trust.Rotations, runs)
	}
	contains(t, l.file(), "# Ours.")
	contains(t, strings.Join(l.events(), "\n"), "forget CAs")
	l.ok("apply-config")
	l.wantEvents()
}

func TestARotationStopsWhereItIsToldAndOldFilesStayRefused(t *testing.T) {
	l := readyLab(t, "cp1", "cp2")
	stale := l.read("secrets.age")
	contains(t, l.ok("rotate", "etcd-ca", "--until", "switch"), "has finished phase switch")
	if got := strings.Count(l.config("cp2").Trust.EtcdCA, "BEGIN"); got != 2 {
		t.Errorf("cp2 trusts %d CAs", got)
	}
	contains(t, l.fails("rotate", "machine-ca"), "finish it first: osctl rotate etcd-ca")
	contains(t, l.ok("rotate", "etcd-ca"), "Rotated etcd-ca.")
	l.wantNoOverlap()
	l.events()

	l.write("secrets.age", stale)
	l.machines["cp2"].cycle(l.machines["cp2"].wipe)
	contains(t, l.fails("apply-config", "-n", "cp2"), "older than the cluster's last key rotation")
	contains(t, l.fails("rotate", "etcd-ca"), "older than the cluster's last key rotation")
	l.wantEvents()
}

func TestACutBetweenTheTwoFilesIsMended(t *testing.T) {
	for _, what := range []string{"machine-ca", "signing-key"} {
		t.Run(what, func(t *testing.T) {
			l := readyLab(t, "cp1")
			for _, phase := range []string{"trust", "switch", "renew"} {
				text, cfg := l.file(), l.config("cp1")
				l.ok("rotate", what, "--until", phase)
				// Only secrets.age is in the new phase.
				l.write("cluster.yaml", text)
				l.machines["cp1"].cycle(func() { l.machines["cp1"].config = cfg })
				l.ok("rotate", what, "--until", phase)
			}
			l.ok("rotate", what)
			if trust := l.config("cp1").Trust; len(trust.People) != 1 || len(trust.MachineCAs) != 1 || trust.Rotations != 4 {
				t.Errorf("it ends with %+v", trust)
			}
		})
	}
}

func TestNoKeyIsDroppedWhileItIsNeeded(t *testing.T) {
	l := readyLab(t, "cp1", "w1")
	const what = "service-account-key"
	l.do(func() { l.joined["stray"] = true })
	contains(t, l.fails("rotate", what), "stray is in the cluster but not in", "--force")

	l.do(func() { l.joined, l.data.holdouts = map[string]bool{}, []string{"ns/slow"} })
	i := l.start("rotate", what)
	i.await(&i.stderr, "waiting for 1 pods to get new tokens: ns/slow")
	i.interrupt()
	i.exits(cli.ExitFailure)

	l.machines["w1"].stop()
	contains(t, l.fails("rotate", what), "w1 does not answer, and still needs the old keys")
	if got := len(l.config("cp1").Secrets.ControlPlane.ServiceAccountKeys); got != 2 {
		t.Errorf("%d keys before --force", got)
	}
	contains(t, l.ok("rotate", what, "--force"), "w1 was left behind")
	if got := len(l.config("cp1").Secrets.ControlPlane.ServiceAccountKeys); got != 1 {
		t.Errorf("%d keys after it", got)
	}
}
