package kubelet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

type authority struct {
	file string
	cert *x509.Certificate
	key  ed25519.PrivateKey
}

func newAuthority(t *testing.T) authority {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, Subject: pkix.Name{CommonName: "ca"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, key))
	ca := authority{file: filepath.Join(t.TempDir(), "ca.pem"), cert: must(x509.ParseCertificate(der)), key: key}
	must(0, os.WriteFile(ca.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return ca
}

// issue returns a pair that is valid for two hours, from the given offset.
func (ca authority) issue(name string, from time.Duration) []byte {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + name}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(from + 2*time.Hour)}
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, ca.cert, public, ca.key))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...)
}

func newClientCert(t *testing.T) clientCert {
	dir := t.TempDir()
	return clientCert{pair: filepath.Join(dir, "pair.pem"), kubeconfig: filepath.Join(dir, "kubeconfig")}
}

func TestOnlyUnfitCertificatesAreDiscarded(t *testing.T) {
	ca := newAuthority(t)
	for name, c := range map[string]struct {
		pair []byte
		kept bool
	}{
		"good":                {ca.issue("n1", -time.Hour), true},
		"ahead of this clock": {ca.issue("n1", time.Hour), true},
		"empty":               {nil, false},
		"expired":             {ca.issue("n1", -3*time.Hour), false},
		"another node's":      {ca.issue("n2", -time.Hour), false},
		"another CA's":        {newAuthority(t).issue("n1", -time.Hour), false},
	} {
		cert := newClientCert(t)
		must(0, os.WriteFile(cert.pair, c.pair, 0o600))
		must(0, cert.discardUnfit("n1", ca.file))
		if _, err := os.Stat(cert.pair); (err == nil) != c.kept {
			t.Errorf("%s: want kept %t, got %v", name, c.kept, err)
		}
	}
}

// source adds a controller that owns kind, and returns what sets one resource of it.
func source[T any](controllers *[]graph.Controller, kind graph.Kind[T], id string, value T) func() {
	controller, do := graphtest.Source(kind)
	controller.Name += " " + id
	*controllers = append(*controllers, controller)
	return func() {
		do(func(tx *graph.Tx) {
			if id == "" {
				kind.Set(tx, value)
			} else {
				kind.SetID(tx, id, value)
			}
		})
	}
}

func TestLifeOfAKubelet(t *testing.T) {
	ca, cert, f := newAuthority(t), newClientCert(t), sampleFacts(config.RoleWorker)
	controllers := []graph.Controller{daemon(platform.Platform{}, cert), cert.controller()}
	needs := []func(){
		source(&controllers, resources.Settings, "", f.settings),
		source(&controllers, resources.Addresses, "", resources.AddressSet{Node: f.addresses}),
		source(&controllers, resources.Credentials, resources.KubeletBootstrap, resources.CredentialFiles{CA: ca.file}),
		source(&controllers, resources.Credentials, resources.KubeletServing, f.serving),
		source(&controllers, containerd.SystemImage, "", "digest"),
		source(&controllers, resources.Host, "", resources.HostStatus{}),
		source(&controllers, resources.Sysctls, "", nil),
		source(&controllers, node.Registration, "", time.Now()),
	}
	start := source(&controllers, resources.Service, resources.Kubelet, resources.Status{PID: 1})
	refuse := source(&controllers, resources.Refused, "", resources.Refusal{})
	g, _ := graphtest.Run(t, controllers...)

	for i, provide := range needs {
		provide()
		graphtest.Await(t, g, "a pass", g.Settled)
		if _, ok := resources.ServiceSpec.GetID(g, resources.Kubelet); ok != (i == len(needs)-1) {
			t.Fatalf("with %d inputs, there is a spec: %t", i+1, ok)
		}
	}
	start()
	graphtest.Await(t, g, "a pass", g.Settled)
	if len(g.Waiting()) != 1 {
		t.Fatalf("before the certificate is signed, the node waits for %+v", g.Waiting())
	}
	must(0, os.WriteFile(cert.pair, ca.issue("n1", -time.Hour), 0o600))
	graphtest.Await(t, g, "the certificate", func() bool { return len(g.Waiting()) == 0 })
	must(kubeapi.New(must(resources.Credentials.NeedID(g, resources.KubeletClient)).Kubeconfig)).Close()

	refuse()
	graphtest.Await(t, g, "the kubelet to be off", func() bool {
		s, _ := resources.ServiceSpec.GetID(g, resources.Kubelet)
		_, published := resources.Credentials.GetID(g, resources.KubeletClient)
		return s.Off && !published
	})
}
