package project

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestRegistryPasswordsGoOnlyWhereTheyAreNeeded(t *testing.T) {
	p := create(t)
	before := accepted(t, p, "worker")
	must(t, p.SetRegistryPassword("a.test", "hunter2"))
	must(t, p.SetRegistryPassword("unused.test", "other"))
	p, err := Open(p.File)
	must(t, err)
	p.Cluster.Registries = map[string]config.Registry{"a.test": {Username: "ada"}, "unused.test": {}}
	p.Cluster.Nodes["voter"] = config.Node{Address: "192.0.2.99", Roles: config.Roles{config.RoleEtcd}}
	for node, want := range map[string]map[string]string{"worker": {"a.test": "hunter2"}, "voter": nil} {
		if got := accepted(t, p, node).Secrets.RegistryPasswords; !maps.Equal(got, want) {
			t.Errorf("%s has %q", node, got)
		}
	}
	if got := p.Registries().Direct("a.test"); got.Password != "hunter2" {
		t.Errorf("osctl's own pulls get %+v", got)
	}

	// A signer can send the settings, and not the password.
	docs, err := p.Documents("worker")
	must(t, err)
	docs.Settings.Generation++
	bundle, err := p.Sign(Documents{Settings: docs.Settings})
	must(t, err)
	if _, _, err := document.Accept(before, bundle); !errors.Is(err, document.ErrSecrets) || !strings.Contains(err.Error(), "a.test") {
		t.Errorf("settings without the password give %v", err)
	}
}
