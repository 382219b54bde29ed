package document_test

import (
	"crypto/ed25519"
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// running is node cp1 at generation 2.
func running() *document.Config { return must(document.Open(newDraft("cp1", 2).sign())) }

func wantRefusal(t *testing.T, current *document.Config, update document.Bundle, reason error) {
	t.Helper()
	next, changed, err := document.Accept(current, update)
	if !errors.Is(err, reason) || next != nil || changed {
		t.Fatalf("want %q, got changed=%v, %v", reason, changed, err)
	}
	if text := err.Error(); !strings.ContainsAny(text, ";:") || strings.Contains(text, "json:") || strings.Contains(text, "x509") {
		t.Errorf("not a cause and a next step: %s", text)
	}
	if current != nil && !reflect.DeepEqual(current, running()) {
		t.Error("the node's config changed")
	}
}

type refusalCase struct {
	name   string
	change func(d *draft)
	reason error
}

func TestNoNodeAccepts(t *testing.T) {
	for _, test := range []refusalCase{
		{"a stranger's trust", func(d *draft) { d.trustBy = stranger }, document.ErrUnknownSigner},
		{"a stranger's secrets", func(d *draft) { d.secretsBy = stranger }, document.ErrUnknownSigner},
		{"a stranger's settings", func(d *draft) { d.settingsBy = stranger }, document.ErrUnknownSigner},
		{"a signer's trust", func(d *draft) { d.trustBy = ci }, document.ErrWrongRole},
		{"a signer's secrets", func(d *draft) { d.secretsBy = ci }, document.ErrWrongRole},
		{"trust without its signer", func(d *draft) { delete(d.trust.People, "ada") }, document.ErrUnknownSigner},
		{"another cluster", func(d *draft) { d.settings.Cluster = "prod" }, document.ErrForeign},
		{"a cluster of the same name", func(d *draft) { d.secrets.TrustID = "id2" }, document.ErrForeign},
		{"another node's settings", func(d *draft) { d.settings.Node = "cp2" }, document.ErrOtherNode},
		{"a later format", func(d *draft) { d.settings.Version++ }, document.ErrVersion},
		{"no etcd key", func(d *draft) { d.secrets.EtcdCAKey = "" }, document.ErrSecrets},
		{"no control plane keys", func(d *draft) { d.secrets.ControlPlane = nil }, document.ErrSecrets},
		{"no certificate", func(d *draft) { d.secrets.APICertificate = nil }, document.ErrSecrets},
		{"another key", func(d *draft) { d.secrets.APIKey = stranger }, document.ErrSecrets},
		{"half a key", func(d *draft) { d.secrets.APIKey[40]++ }, document.ErrSecrets},
		{"another CA", func(d *draft) { d.issue(stranger, "cp1", config.AllRoles()) }, document.ErrSecrets},
		{"another node's certificate", func(d *draft) { d.issue(machineCA, "cp2", config.AllRoles()) }, document.ErrSecrets},
		{"a worker's certificate", func(d *draft) { d.issue(machineCA, "cp1", config.Roles{config.RoleWorker}) }, document.ErrSecrets},
		{"a bad sysctl", func(d *draft) { d.settings.Spec.Sysctls = map[string]string{"../a": "1"} }, document.ErrInvalid},
		{"no roles", func(d *draft) { d.settings.Spec.Roles = nil }, document.ErrInvalid},
		{"a bad network", func(d *draft) { d.settings.Network.CNI = "" }, document.ErrInvalid},
		{"a bad server", func(d *draft) { d.settings.Servers[0].Address = "a\nb" }, document.ErrInvalid},
		{"a bad schedule", func(d *draft) { d.settings.Backup.Schedule = "often" }, document.ErrInvalid},
		{"a bad lifetime", func(d *draft) { d.settings.Upkeep.CertificateLifetime = 1 }, document.ErrInvalid},
		{"a bad endpoint", func(d *draft) { d.settings.Endpoint = "a b" }, document.ErrInvalid},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := newDraft("cp1", 3)
			test.change(d)
			wantRefusal(t, nil, d.sign(), test.reason)
			wantRefusal(t, running(), d.sign(), test.reason)
		})
	}
}

func TestARunningNodeRefuses(t *testing.T) {
	elsewhere := config.CIDRs{netip.MustParsePrefix("10.9.0.0/16")}
	for _, test := range []refusalCase{
		{"another node", func(d *draft) { *d = *newDraft("cp2", 3) }, document.ErrOtherNode},
		{"older trust", func(d *draft) { d.trust.Generation = 1 }, document.ErrOlder},
		{"older secrets", func(d *draft) { d.secrets.Generation = 1 }, document.ErrOlder},
		{"older settings", func(d *draft) { d.settings.Generation = 1 }, document.ErrOlder},
		{"an older epoch", func(d *draft) { d.trust.Epoch = 1 }, document.ErrOlderEpoch},
		{"a rival", func(d *draft) { d.settings.Generation, d.settings.Endpoint = 2, "other" }, document.ErrConflict},
		{"other pod addresses", func(d *draft) { d.settings.Network.PodCIDR = elsewhere }, document.ErrImmutable},
		{"other Service addresses", func(d *draft) { d.settings.Network.ServiceCIDR = elsewhere }, document.ErrImmutable},
		{"a self-appointed admin", func(d *draft) {
			d.trust.People["eve"], d.trustBy = config.Person{Role: config.AccessAdmin, Key: line(stranger)}, stranger
		}, document.ErrUnknownSigner},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := newDraft("cp1", 3)
			test.change(d)
			if _, _, err := document.Accept(nil, d.sign()); err != nil {
				t.Errorf("a blank node has no reason to refuse: %v", err)
			}
			wantRefusal(t, running(), d.sign(), test.reason)
		})
	}
}

func TestABlankNodeRefuses(t *testing.T) {
	wantRefusal(t, nil, document.Bundle{Settings: newDraft("cp1", 1).sign().Settings}, document.ErrIncomplete)
	wantRefusal(t, nil, newDraft("cp1", 0).sign(), document.ErrInvalid)
	d := newDraft("cp1", 1)
	d.trust.Node = "cp1"
	wantRefusal(t, nil, d.sign(), document.ErrInvalid)
}

func TestDamagedEnvelopesAreRefused(t *testing.T) {
	good := newDraft("cp1", 3).sign()
	for name, test := range map[string]struct {
		update document.Bundle
		reason error
	}{
		"altered trust":    {document.Bundle{Trust: rewrite(good.Trust, "signer", "admin", nil)}, document.ErrAltered},
		"altered secrets":  {document.Bundle{Secrets: rewrite(good.Secrets, "etcd key", "my key", nil)}, document.ErrAltered},
		"altered settings": {document.Bundle{Settings: rewrite(good.Settings, "lab", "bal", nil)}, document.ErrAltered},
		"cut short":        {document.Bundle{Settings: good.Settings[:100]}, document.ErrMalformed},
		"another kind":     {document.Bundle{Settings: good.Secrets}, document.ErrMalformed},
		"a wrong type":     {document.Bundle{Settings: rewrite(good.Settings, "true", "7", ada)}, document.ErrMalformed},
		"a later field":    {document.Bundle{Settings: rewrite(good.Settings, "labels", "later", ada)}, document.ErrVersion},
		"a later bundle":   {document.Bundle{Version: 2, Settings: good.Settings}, document.ErrVersion},
	} {
		t.Run(name, func(t *testing.T) { wantRefusal(t, running(), test.update, test.reason) })
	}
}

func TestTheSameConfigChangesNothing(t *testing.T) {
	current, again := running(), newDraft("cp1", 2)
	again.trustBy, again.settingsBy = bob, ci
	for _, update := range []document.Bundle{{}, current.Bundle, again.sign()} {
		if next, changed, err := document.Accept(current, update); err != nil || changed || next != current {
			t.Errorf("changed=%v, %v", changed, err)
		}
	}
}

func TestASignerNeedsNoSecret(t *testing.T) {
	d := newDraft("cp1", 3)
	d.settingsBy = ci
	next, changed, err := document.Accept(running(), document.Bundle{Settings: d.sign().Settings})
	if err != nil || !changed || next.Settings.Generation != 3 || next.Secrets.Generation != 2 {
		t.Fatalf("changed=%v, %v", changed, err)
	}
}

func TestADroppedKeyEndsAccess(t *testing.T) {
	d := newDraft("cp1", 2)
	delete(d.trust.People, "ada")
	d.trust.Generation, d.trustBy, d.secretsBy, d.settingsBy = 3, bob, bob, bob
	// What the dropped key signed would fail the check at the next boot.
	wantRefusal(t, running(), document.Bundle{Trust: d.sign().Trust}, document.ErrUnknownSigner)
	next, _, err := document.Accept(running(), d.sign())
	if err != nil {
		t.Fatal(err)
	}
	if _, _, listed := next.Trust.Person(public(ada)); listed {
		t.Error("the key is still listed")
	}
	if _, _, err := document.Accept(next, newDraft("cp1", 4).sign()); !errors.Is(err, document.ErrUnknownSigner) {
		t.Errorf("the dropped key still signs: %v", err)
	}
}

func TestWhatALaxerReleaseAcceptedBootsAndTakesNewTrust(t *testing.T) {
	d := newDraft("cp1", 2)
	d.settings.Spec.Labels["zone"] = "not valid"
	current := must(document.Open(d.sign()))
	later := rewrite(newDraft("cp1", 3).sign().Trust, "imageKeys", "laterField", ada)
	if _, changed, err := document.Accept(current, document.Bundle{Trust: later}); err != nil || !changed {
		t.Errorf("changed=%v, %v", changed, err)
	}
}

func drawUpdate(t *rapid.T, current *document.Config) document.Bundle {
	near := func(now uint64) uint64 { return now + rapid.SampledFrom([]uint64{2, 1, 2, 3, 0}).Draw(t, "step") - 1 }
	signers := rapid.SampledFrom([]ed25519.PrivateKey{ada, bob, ada, bob, ci, stranger})
	d := newDraft(rapid.SampledFrom([]string{"cp1", "cp1", "cp1", "cp2"}).Draw(t, "node"), 0)
	d.trust.Generation, d.trust.Epoch = near(current.Trust.Generation), near(current.Trust.Epoch)
	d.secrets.Generation, d.settings.Generation = near(current.Secrets.Generation), near(current.Settings.Generation)
	d.trustBy, d.secretsBy, d.settingsBy = signers.Draw(t, "by"), signers.Draw(t, "by"), signers.Draw(t, "by")
	d.settings.Spec.Labels["zone"] = rapid.SampledFrom([]string{"a", "b"}).Draw(t, "zone")
	delete(d.trust.People, rapid.SampledFrom([]string{"", "ada", "bob", "ci"}).Draw(t, "dropped"))
	update := d.sign()
	for _, envelope := range []*document.Envelope{&update.Trust, &update.Secrets, &update.Settings} {
		if rapid.Bool().Draw(t, "left out") {
			*envelope = nil
		}
	}
	return update
}

func TestAcceptNeverGoesBackAndAlwaysBoots(t *testing.T) {
	changes := 0
	rapid.Check(t, func(t *rapid.T) {
		was := running()
		for range 8 {
			now, changed, err := document.Accept(was, drawUpdate(t, was))
			if err != nil || !changed {
				continue
			}
			changes++
			before := []uint64{was.Trust.Generation, was.Trust.Epoch, was.Secrets.Generation, was.Settings.Generation}
			after := []uint64{now.Trust.Generation, now.Trust.Epoch, now.Secrets.Generation, now.Settings.Generation}
			for i := range before {
				if after[i] < before[i] || reflect.DeepEqual(before, after) || now.Settings.Node != "cp1" {
					t.Fatalf("went from %v to %v, as %s", before, after, now.Settings.Node)
				}
			}
			if booted, err := document.Open(now.Bundle); err != nil || !reflect.DeepEqual(booted, now) {
				t.Fatalf("accepted a config that does not boot: %v", err)
			}
			was = now
		}
	})
	if changes == 0 {
		t.Error("no update was accepted, so nothing was checked")
	}
}

func TestNoChangedByteChangesTheMeaning(t *testing.T) {
	good := newDraft("cp1", 3)
	rapid.Check(t, func(t *rapid.T) {
		envelope := good.sign().Settings
		envelope[rapid.IntRange(0, len(envelope)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		if next, _, err := document.Accept(running(), document.Bundle{Settings: envelope}); err == nil && !reflect.DeepEqual(next.Settings, good.settings) {
			t.Fatalf("accepted %+v", next.Settings)
		}
	})
}

func TestANodeNeverGoesBackToKeysFromBeforeARotation(t *testing.T) {
	rotated := newDraft("cp1", 2)
	rotated.trust.Rotations = 4
	current := must(document.Open(rotated.sign()))
	// Not even a restore does that.
	d := newDraft("cp1", 3)
	d.trust.Rotations, d.trust.Epoch = 3, 9
	if _, _, err := document.Accept(current, d.sign()); !errors.Is(err, document.ErrOlderKeys) {
		t.Errorf("older keys: %v", err)
	}
	d.trust.Rotations = 4
	if _, changed, err := document.Accept(current, d.sign()); !changed {
		t.Errorf("the same keys: %v", err)
	}
}
