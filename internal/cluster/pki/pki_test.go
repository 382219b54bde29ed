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
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func someAuthority(t *testing.T) authority {
	t.Helper()
	s, err := secrets.Generate()
	if err != nil {
		t.Fatal(err)
	}
	return newAuthority(&document.Config{}, s.KubernetesCA.Certificate, s.KubernetesCA.Key)
}

func TestRenewal(t *testing.T) {
	l := leaf{id: "etcd", owner: Owner{Dir: t.TempDir(), User: os.Getuid()}, ca: someAuthority(t), subject: subject{Name: "a", Server: true}}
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

func TestANodeCannotPoseAsAnother(t *testing.T) {
	ips := func(list string) (addresses []netip.Addr) {
		for text := range strings.FieldsSeq(list) {
			addresses = append(addresses, netip.MustParseAddr(text))
		}
		return addresses
	}
	ca := someAuthority(t)
	issuer := Issuer{
		Config: &document.Config{
			Trust:    document.Trust{KubernetesCA: ca.certificates},
			Secrets:  document.Secrets{ControlPlane: &document.ControlPlaneSecrets{KubernetesCAKey: ca.key}},
			Settings: document.Settings{Endpoint: "192.0.2.10:6443", Network: config.DefaultNetwork()},
		},
		Servers: []resources.Server{{Name: "cp1", Address: netip.MustParseAddr("192.0.2.11")}},
		Records: map[string]resources.Record{
			"w1":   {Addresses: ips("192.0.2.21")},
			"w2":   {Addresses: ips("192.0.2.22 2001:db8::22")},
			"liar": {Addresses: ips("192.0.2.11 192.0.2.22")},
		},
	}
	issuer.Config.Settings.Network.VIP = netip.MustParseAddr("192.0.2.9")
	key, err := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		node, from, claimed, want string
		dueSoon                   bool
	}{
		"an apiserver's":            {"w1", "192.0.2.21", "127.0.0.1 10.43.0.1 192.0.2.10 192.0.2.11 192.0.2.21 fd43::1%x", "192.0.2.21", true},
		"its own, from behind NAT":  {"w1", "198.51.100.1", "192.0.2.21 2001:db8::21", "192.0.2.21 2001:db8::21", false},
		"the virtual IP":            {"w1", "192.0.2.21", "192.0.2.9 192.0.2.21", "192.0.2.21", false},
		"another worker's":          {"w1", "192.0.2.21", "192.0.2.22 2001:db8::22", "", true},
		"one that it has recorded":  {"liar", "192.0.2.23", "192.0.2.22", "", true},
		"its own, despite a liar":   {"w2", "192.0.2.22", "192.0.2.22 2001:db8::22", "192.0.2.22 2001:db8::22", false},
		"one that has passed to it": {"w3", "192.0.2.21", "192.0.2.21", "192.0.2.21", false},
		"the issuer's own":          {"cp1", "127.0.0.1", "192.0.2.11", "192.0.2.11", false},
	} {
		signed, err := issuer.Sign(Request{
			Node: c.node, Use: clusterv1.CertificateUse_CERTIFICATE_USE_SERVING, PublicKey: key,
			Addresses: ips(c.claimed), From: netip.MustParseAddr(c.from),
		})
		if err != nil {
			t.Fatal(err)
		}
		block, _ := pem.Decode(signed)
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			t.Fatal(err)
		}
		want := fmt.Sprintf("CN=system:node:%[1]s,O=system:nodes [%[1]s] [%[2]s]", c.node, c.want)
		if got := fmt.Sprint(cert.Subject, cert.DNSNames, cert.IPAddresses); got != want {
			t.Errorf("%s: the certificate says %s, want %s", name, got, want)
		}
		if due := time.Until(cert.NotAfter) - config.DefaultCertificateLifetime/2; due <= 0 || (due <= askAgain) != c.dueSoon {
			t.Errorf("%s: it is due for renewal in %s", name, due)
		}
	}
}

func TestALeafIsIssuedAnewForOtherKeysOrAnotherLifetime(t *testing.T) {
	l := leaf{id: "etcd", owner: Owner{Dir: t.TempDir(), User: os.Getuid()}, ca: someAuthority(t), subject: subject{Name: "a"}}
	old, fresh, now := l.ca, someAuthority(t), time.Now()
	var last resources.CredentialFiles
	for _, step := range []struct {
		what                         string
		change                       func()
		asked, newTrusted, newSigner bool
	}{
		{"the first", func() {}, true, true, true},
		{"nothing", func() {}, false, false, false},
		{"trust", func() { l.ca.certificates += fresh.certificates }, true, true, false},
		{"switch", func() { l.ca.certificates, l.ca.key = fresh.certificates+old.certificates, fresh.key }, true, false, true},
		{"renew", func() { l.ca.rotations++ }, true, false, false},
		{"drop", func() { l.ca.certificates = fresh.certificates }, true, true, false},
		{"a short life", func() { l.ca.lifetime = config.MinCertificateLifetime }, true, false, false},
		{"under half of it", func() { now = now.Add(5 * time.Minute) }, false, false, false},
		{"over half of it", func() { now = now.Add(2 * time.Minute) }, true, false, false},
	} {
		step.change()
		asked := false
		files, err := l.ensure(now, func(key crypto.PublicKey) ([]byte, error) {
			asked = true
			return l.ca.sign(l.subject, key, now)
		})
		if err != nil || asked != step.asked || (files.Trusted != last.Trusted) != step.newTrusted || (files.Signer != last.Signer) != step.newSigner {
			t.Fatalf("%s: asked %t, %v; from %+v to %+v", step.what, asked, err, last, files)
		}
		last = files
	}
}
