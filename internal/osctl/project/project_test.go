package project

import (
	"crypto/ed25519"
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
