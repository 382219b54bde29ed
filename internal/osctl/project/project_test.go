package project

import (
	"crypto/ed25519"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T) *Project {
	t.Helper()
	t.Setenv("OSCTL_HOME", t.TempDir())
	t.Setenv("OSCTL_IDENTITY", "")
	p, err := Create(t.TempDir(), config.Cluster{Name: "lab", Nodes: map[string]config.Node{
		"cp":     {Address: "10.5.0.11", Roles: config.Roles{config.RoleControlPlane}},
		"etcd":   {Address: "10.5.0.12", Roles: config.Roles{config.RoleEtcd}},
		"worker": {Roles: config.Roles{config.RoleWorker}},
	}})
	must(t, err)
	return p
}

func accepted(t *testing.T, p *Project, node string) *document.Config {
	t.Helper()
	data, err := p.Bundle(node)
	must(t, err)
	bundle, err := document.ParseBundle(data)
	must(t, err)
	cfg, _, err := document.Accept(nil, bundle)
	must(t, err)
	return cfg
}

func TestANodeGetsOnlyTheSecretsOfItsRoles(t *testing.T) {
	p := create(t)
	for node, want := range map[string][2]bool{"cp": {true, true}, "etcd": {true, false}, "worker": {false, false}} {
		cfg := accepted(t, p, node)
		if got := [2]bool{cfg.Secrets.EtcdCAKey != "", cfg.Secrets.ControlPlane != nil}; got != want {
			t.Errorf("%s has the etcd and Kubernetes keys: %v, want %v", node, got, want)
		}
		if cfg.Settings.Founder != "etcd" || len(cfg.Settings.Servers) != 2 {
			t.Errorf("%s has founder %q and servers %v", node, cfg.Settings.Founder, cfg.Settings.Servers)
		}
	}
}

func TestASignerChangesSettingsWithoutTheSecrets(t *testing.T) {
	p := create(t)
	signer := secrets.Key{Private: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	p.Cluster.Trust.People["ci"] = config.Person{Role: config.AccessSigner, Key: signer.Public() + " ci@example"}
	node := accepted(t, p, "worker")

	text, err := identity.MarshalPrivateKey(signer.Private)
	must(t, err)
	t.Setenv("OSCTL_IDENTITY", string(text))
	job, err := Open(p.File)
	must(t, err)
	job.Cluster = p.Cluster
	docs, err := job.Documents("worker")
	must(t, err)
	docs.Settings.Generation++
	bundle, err := job.Sign(Documents{Settings: docs.Settings})
	must(t, err)
	if _, changed, err := document.Accept(node, bundle); !changed || docs.Secrets != nil {
		t.Errorf("changed %t, %v; secrets %t", changed, err, docs.Secrets != nil)
	}
	if _, err := job.Bundle("worker"); err == nil || !strings.Contains(err.Error(), "needs an admin") {
		t.Errorf("a signer's bundle: %v", err)
	}
}

func TestAnAdminWhoCannotOpenTheSecretsLeavesThemAlone(t *testing.T) {
	p := create(t)
	ada := secrets.Key{Private: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}
	text, err := identity.MarshalPrivateKey(ada.Private)
	must(t, err)
	t.Setenv("OSCTL_IDENTITY", string(text))
	hers, err := Open(p.File)
	must(t, err)
	hers.Cluster.Trust.People = map[string]config.Person{"ada": {Role: config.AccessAdmin, Key: ada.Public()}}
	if changes, err := hers.Reseal(false); len(changes) > 0 || err != nil {
		t.Errorf("changes %q, %v", changes, err)
	}
	if err := hers.RequireAdmin(); err == nil || !strings.Contains(err.Error(), "have another run osctl apply-config") {
		t.Errorf("she is told: %v", err)
	}
}

func TestReplaceKeepsALinkAndTheMode(t *testing.T) {
	file, link := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "link")
	must(t, errors.Join(os.WriteFile(file, nil, 0o600), os.Symlink(file, link)))
	must(t, Replace(link, []byte("new")))
	info, err := os.Stat(file)
	must(t, err)
	if info.Size() != 3 || info.Mode().Perm() != 0o600 {
		t.Errorf("the file has %d bytes and mode %s", info.Size(), info.Mode())
	}
}

func TestSecretsThatChangedMeanwhileAreNotOverwritten(t *testing.T) {
	first := create(t)
	must(t, first.RequireAdmin())
	second, err := Open(first.File)
	must(t, err)
	must(t, second.SetProxyPassword("one"))
	must(t, second.SetProxyPassword("two"))
	if err := first.SetS3Credentials(document.S3Credentials{AccessKey: "a", SecretKey: "b"}); err == nil || !strings.Contains(err.Error(), "meanwhile") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAnAddressThatNothingFixesIsRelocated(t *testing.T) {
	lost := create(t)
	v := lost.openVault()
	sealed, err := secrets.Unarmor(v.sealed)
	must(t, err)
	fixed := lost.Cluster.Nodes["etcd"]
	fixed.Links = config.Links{"lan": {Match: config.LinkMatch{MAC: "02:00:00:00:00:11"}, Addresses: []config.LinkAddress{{Prefix: netip.MustParsePrefix("10.5.0.12/24")}}}}
	lost.Cluster.Nodes["etcd"] = fixed
	p, err := Recover(filepath.Join(t.TempDir(), "new", ClusterFileName), Remains{Cluster: *lost.Cluster, Sealed: sealed, Secrets: v.secrets})
	must(t, err)
	must(t, p.Relocate(map[string]string{"cp": "10.6.0.1", "etcd": "10.6.0.2", "worker": "10.6.0.3"}))
	if !missing(p.Dir()) {
		t.Error("something is written before Save")
	}
	_, err = p.Save()
	must(t, err)
	p, err = Open(p.File)
	must(t, err)
	must(t, p.Relocate(map[string]string{"cp": "10.7.0.1"}))
	for node, want := range map[string]string{"cp": "10.6.0.1", "etcd": "10.5.0.12", "worker": ""} {
		if got := accepted(t, p, node).Settings.Spec.Address; got != want {
			t.Errorf("%s is at %q", node, got)
		}
	}
}
