package apply

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func newProject(t *testing.T) *project.Project {
	t.Helper()
	t.Setenv("OSCTL_HOME", t.TempDir())
	t.Setenv("OSCTL_IDENTITY", "")
	p, err := project.Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: map[string]config.Node{"cp1": {Address: "10.5.0.11"}}})
	must(t, err)
	return p
}

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func holding(c *document.Config) *held {
	if c == nil {
		return nil
	}
	return &held{trust: c.Trust, settings: c.Settings, secretsGeneration: c.Secrets.Generation, secretsDigest: document.Digest(c.Secrets)}
}

func publicKey(seed byte) string {
	return secrets.Key{Private: ed25519.NewKeyFromSeed(slices.Repeat([]byte{seed}, ed25519.SeedSize))}.Public()
}

// sent lists the generations of trust, secrets and settings in an update, with 0 for one left out.
func sent(u update) (generations [3]uint64) {
	if u.Trust != nil {
		generations[0] = u.Trust.Generation
	}
	if u.Secrets != nil {
		generations[1] = u.Secrets.Generation
	}
	if u.Settings != nil {
		generations[2] = u.Settings.Generation
	}
	return generations
}

func TestPlan(t *testing.T) {
	p := newProject(t)
	label := func(g *goal) { g.docs.Settings.Spec.Labels = map[string]string{"zone": "a"} }
	for _, test := range []struct {
		name   string
		change func(*goal)
		want   [3]uint64
		err    error
	}{
		{name: "nothing", change: func(*goal) {}},
		{name: "only the founder", change: func(g *goal) { g.founder = "cp1" }},
		{name: "a founder that was never told", change: func(g *goal) { g.founder, g.refound = "cp1", true }, want: [3]uint64{0, 0, 5}},
		{name: "a backup that knows the name at this generation", change: func(g *goal) { g.recorded = 4 }, want: [3]uint64{0, 0, 5}},
		{name: "a backup that knows a later one", change: func(g *goal) { g.recorded = 8 }, want: [3]uint64{0, 0, 9}},
		{name: "a backup that knows an earlier one", change: func(g *goal) { g.recorded = 3 }},
		{name: "a label", change: label, want: [3]uint64{0, 0, 5}},
		{name: "admission", change: func(g *goal) { g.admission = 9 }, want: [3]uint64{0, 0, 9}},
		{name: "admission that is met", change: func(g *goal) { g.admission = 4 }},
		{name: "a secret", change: func(g *goal) { g.docs.Secrets.EtcdCAKey = "other" }, want: [3]uint64{0, 2, 0}},
		{name: "trust", change: func(g *goal) { g.trust.Generation = 3 }, want: [3]uint64{3, 1, 4}},
		{name: "a signer's label", change: func(g *goal) { label(g); g.docs.Secrets, g.docs.Trust.EtcdCA = nil, "" }, want: [3]uint64{0, 0, 5}},
		{name: "a signer's trust", change: func(g *goal) { g.docs.Secrets, g.docs.Trust.ImageKeys = nil, []string{"k"} }, err: errNeedsAdmin},
	} {
		t.Run(test.name, func(t *testing.T) {
			docs, err := p.Documents("cp1")
			must(t, err)
			have := holding(&document.Config{Trust: *docs.Trust, Secrets: *docs.Secrets, Settings: *docs.Settings})
			have.settings.Generation = 4
			g := goal{docs: docs, trust: *docs.Trust}
			test.change(&g)
			u, err := plan(g, have)
			if sent(u) != test.want || !errors.Is(err, test.err) || u.empty() != (test.want == [3]uint64{}) {
				t.Errorf("got %v, %v, %v; want %v, %v", sent(u), u.changes, err, test.want, test.err)
			}
		})
	}
}

func TestPlanTrust(t *testing.T) {
	trust := func(generation, epoch uint64, ca string) document.Trust {
		return document.Trust{Header: document.Header{Generation: generation}, Epoch: epoch, EtcdCA: ca}
	}
	for name, test := range map[string]struct {
		holdings []document.Trust
		want     document.Trust
	}{
		"a new cluster":       {nil, trust(1, 1, "new")},
		"no change":           {[]document.Trust{trust(3, 2, "new")}, trust(3, 2, "new")},
		"a change":            {[]document.Trust{trust(3, 2, "old")}, trust(4, 2, "new")},
		"a change half done":  {[]document.Trust{trust(3, 1, "old"), trust(4, 1, "new")}, trust(4, 1, "new")},
		"two at a generation": {[]document.Trust{trust(4, 1, "new"), trust(4, 1, "old")}, trust(5, 1, "new")},
	} {
		if got := planTrust(trust(1, 1, "new"), test.holdings); !same(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestANodeAcceptsEveryPlanAndThenMatches(t *testing.T) {
	p := newProject(t)
	rapid.Check(t, func(t *rapid.T) {
		var node *document.Config
		for range rapid.IntRange(1, 4).Draw(t, "edits") {
			p.Cluster.Nodes["cp1"] = config.Node{
				Address: "10.5.0.11",
				Roles:   rapid.SampledFrom([]config.Roles{config.AllRoles(), {config.RoleEtcd}}).Draw(t, "roles"),
				Sysctls: map[string]string{"vm.swappiness": fmt.Sprint(rapid.IntRange(0, 1).Draw(t, "sysctl"))},
			}
			p.Cluster.Trust.ImageKeys = []string{publicKey(rapid.ByteMax(1).Draw(t, "imageKey"))}
			docs, err := p.Documents("cp1")
			must(t, err)
			g := goal{
				docs: docs, trust: *docs.Trust, founder: rapid.SampledFrom([]string{"", "cp1"}).Draw(t, "founder"),
				refound: rapid.Bool().Draw(t, "refound"),
			}
			if node != nil {
				g.trust, g.admission = planTrust(g.trust, []document.Trust{node.Trust}), rapid.Uint64Max(5).Draw(t, "admission")
			}
			u, err := plan(g, holding(node))
			must(t, err)
			bundle, err := p.Sign(u.Documents)
			must(t, err)
			var changed bool
			node, changed, err = document.Accept(node, bundle)
			must(t, err)
			again, err := plan(g, holding(node))
			if changed == u.empty() || err != nil || !again.empty() {
				t.Fatalf("after %v: changed %t, then %v, %v", u.changes, changed, again.changes, err)
			}
		}
	})
}

func TestTrustFollowsTheLatestRestore(t *testing.T) {
	at := func(generation, epoch uint64, id string) document.Trust {
		return document.Trust{Header: document.Header{Generation: generation}, Epoch: epoch, ClusterID: id}
	}
	got := planTrust(at(1, 1, ""), []document.Trust{at(2, 9, "late"), at(5, 1, ""), at(3, 7, "early")})
	if !same(got, at(6, 9, "late")) {
		t.Errorf("got %+v", got)
	}
}

func TestAnOlderReleaseIsNotSentItsSecretsWithoutEnd(t *testing.T) {
	docs, err := newProject(t).Documents("cp1")
	must(t, err)
	known := *docs.Secrets
	known.Sealed = nil
	have := holding(&document.Config{Trust: *docs.Trust, Secrets: known, Settings: *docs.Settings})
	g := goal{docs: docs, trust: *docs.Trust}
	wantSent := func(when string, want [3]uint64) {
		t.Helper()
		if u, err := plan(g, have); err != nil || sent(u) != want {
			t.Errorf("%s: sent %v, %v", when, sent(u), err)
		}
	}
	wantSent("after its upgrade", [3]uint64{0, 2, 0})
	have.older = true
	wantSent("before it", [3]uint64{})
	g.trust.Generation++
	wantSent("with new trust", [3]uint64{2, 2, 1})
}

func TestKeysThatAreNotTheClustersAreRefused(t *testing.T) {
	have := document.Trust{Rotations: 5, EtcdCA: "a"}
	for _, test := range []struct {
		want    document.Trust
		refused bool
	}{
		{have, false},
		{document.Trust{Rotations: 6, EtcdCA: "b"}, false},
		{document.Trust{Rotations: 5, EtcdCA: "b"}, true},
		{document.Trust{Rotations: 4, EtcdCA: "a"}, true},
	} {
		if err := checkKeys(test.want, have); (err != nil) != test.refused {
			t.Errorf("%+v: %v", test.want, err)
		}
	}
}
