package pki

import (
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func newAuthority(t *testing.T) authority {
	t.Helper()
	s, err := secrets.Generate()
	if err != nil {
		t.Fatal(err)
	}
	return authority{s.KubernetesCA.Certificate, s.KubernetesCA.Key}
}

func TestRenewal(t *testing.T) {
	l := leaf{id: "etcd", owner: Owner{Dir: t.TempDir(), User: os.Getuid()}, ca: newAuthority(t), subject: subject{Name: "a", Server: true}}
	start, day := time.Now(), 24*time.Hour
	for _, step := range []struct {
		what               string
		at                 time.Duration
		host               string
		down, asked, fails bool
	}{
		{what: "the first", asked: true},
		{what: "young", at: 14 * day},
		{what: "due, with the signer down", at: 16 * day, down: true, asked: true},
		{what: "due", at: 16 * day, asked: true},
		{what: "a new name", at: 16 * day, host: "b", asked: true},
		{what: "expired, with the signer down", at: 400 * day, host: "b", down: true, asked: true, fails: true},
		{what: "expired", at: 400 * day, host: "b", asked: true},
		{what: "the clock was set back", host: "b", asked: true},
	} {
		now, asked := start.Add(step.at), false
		l.subject.Hosts = []string{step.host}
		_, err := l.ensure(now, func(key crypto.PublicKey) ([]byte, error) {
			if asked = true; step.down {
				return nil, errors.New("down")
			}
			return l.ca.sign(l.subject, key, now)
		})
		if asked != step.asked || (err != nil) != step.fails || (l.left(now) == 0) != step.fails {
			t.Fatalf("%s: asked %v, error %v, %s left", step.what, asked, err, l.left(now))
		}
	}
}

func TestANodeCannotPoseAsAnAPIServer(t *testing.T) {
	ca := newAuthority(t)
	cfg := &document.Config{
		Trust:    document.Trust{KubernetesCA: ca.certificates},
		Secrets:  document.Secrets{ControlPlane: &document.ControlPlaneSecrets{KubernetesCAKey: ca.key}},
		Settings: document.Settings{Endpoint: "192.0.2.10:6443", Network: config.DefaultNetwork()},
	}
	key, err := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	if err != nil {
		t.Fatal(err)
	}
	var claimed []netip.Addr
	for _, text := range []string{"127.0.0.1", "10.43.0.1", "192.0.2.10", "192.0.2.11", "192.0.2.21", "fd43::1%x"} {
		claimed = append(claimed, netip.MustParseAddr(text))
	}
	signed, err := SignForNode(cfg, []resources.Server{{Name: "cp1", Address: claimed[3]}}, "w1", clusterv1.CertificateUse_CERTIFICATE_USE_SERVING, key, claimed)
	if err != nil {
		t.Fatal(err)
	}
	block, _ := pem.Decode(signed)
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(cert.Subject, cert.DNSNames, cert.IPAddresses); got != "CN=system:node:w1,O=system:nodes [w1] [192.0.2.21]" {
		t.Errorf("the certificate says %s", got)
	}
}
