package project

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestTheProxyPasswordGoesOnlyWhereItIsNeeded(t *testing.T) {
	p := create(t)
	before := accepted(t, p, "worker")
	must(t, p.SetProxyPassword("hunter2"))
	p, err := Open(p.File)
	must(t, err)
	p.Cluster.Nodes["worker"] = config.Merge(p.Cluster.Nodes["worker"], config.Node{Proxy: config.Proxy{URL: "http://ada@proxy.test"}})
	for node, want := range map[string]string{"worker": "hunter2", "cp": ""} {
		if got := accepted(t, p, node).Secrets.ProxyPassword; got != want {
			t.Errorf("%s has %q", node, got)
		}
	}

	// A signer can send the settings, and not the password.
	docs, err := p.Documents("worker")
	must(t, err)
	docs.Settings.Generation++
	bundle, err := p.Sign(Documents{Settings: docs.Settings})
	must(t, err)
	if _, _, err := document.Accept(before, bundle); !errors.Is(err, document.ErrSecrets) || !strings.Contains(err.Error(), "the proxy's password") {
		t.Errorf("settings without the password give %v", err)
	}
}
