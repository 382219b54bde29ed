package kubelet

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestTheKubeletStartsAfreshWhenTheClockIsSetBack(t *testing.T) {
	ca, cert := newAuthority(t), newClientCert(t)
	bootstrap := resources.CredentialFiles{Pair: filepath.Join(t.TempDir(), "bootstrap.pem")}
	must(0, os.WriteFile(cert.pair, ca.issue("n1", time.Hour), 0o600))
	must(0, os.WriteFile(bootstrap.Pair, ca.issue("n1", time.Hour), 0o600))
	inputs, write := graphtest.Source(resources.TrustedClock)
	inputs.Outputs = append(inputs.Outputs, resources.Service)
	g, _ := graphtest.Run(t, inputs, graph.Controller{
		Name: "kubelet", Inputs: inputs.Outputs, Outputs: graph.Kinds{resources.ServiceSpec},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			var s resources.Spec
			err := cert.followClock(tx, &s, bootstrap)
			if err == nil {
				resources.ServiceSpec.SetID(tx, resources.Kubelet, s)
			}
			return err
		},
	})
	check := func(when, stamp string, kept bool) {
		t.Helper()
		graphtest.Await(t, g, "a pass", g.Settled)
		s, _ := resources.ServiceSpec.GetID(g, resources.Kubelet)
		if _, err := os.Stat(cert.pair); s.Stamp != stamp || (err == nil) != kept {
			t.Fatalf("%s: the stamp is %q, and the certificate gives %v", when, s.Stamp, err)
		}
	}
	check("without NTP", "", true)
	write(func(tx *graph.Tx) {
		resources.Service.SetID(tx, resources.Kubelet, resources.Status{PID: 1})
		resources.TrustedClock.Set(tx, resources.ClockTrust{Synced: true, Steps: 1})
	})
	check("after a small step", "", true)
	write(func(tx *graph.Tx) {
		resources.TrustedClock.Set(tx, resources.ClockTrust{Synced: true, Steps: 2, Rewinds: 1})
	})
	check("before the bootstrap certificate is renewed", "", true)
	must(0, os.WriteFile(bootstrap.Pair, ca.issue("n1", -time.Hour), 0o600))
	graphtest.Await(t, g, "the wait to end", func() bool { return len(g.Waiting()) == 0 })
	check("in the end", "rewind 1", false)
}
