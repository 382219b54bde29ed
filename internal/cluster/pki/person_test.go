package pki

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestAPersonsCertificate(t *testing.T) {
	ca := someAuthority(t)
	key, _ := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	for _, c := range []struct {
		role          config.Access
		otherCA       string
		asked, lasts  time.Duration
		wantedSubject string
	}{
		{config.AccessAdmin, "", 0, 10 * time.Minute, "CN=ada,O=system:masters"},
		{config.AccessOperator, "", time.Hour, 10 * time.Minute, "CN=ada,O=keelson:operators"},
		{config.AccessSigner, "", -time.Hour, 10 * time.Minute, "CN=ada,O=keelson:readers"},
		{config.AccessReader, "", 30 * time.Second, 30 * time.Second, "CN=ada,O=keelson:readers"},
		{config.AccessReader, someAuthority(t).certificates, 0, time.Minute, "CN=ada,O=keelson:readers"},
		{role: config.AccessBackup},
		{role: "future"},
	} {
		cfg := &document.Config{
			Trust:   document.Trust{KubernetesCA: ca.certificates + c.otherCA},
			Secrets: document.Secrets{ControlPlane: &document.ControlPlaneSecrets{KubernetesCAKey: ca.key}},
		}
		text, lasts, err := SignPerson(cfg, "ada", c.role, key, c.asked)
		if (err != nil) != (c.wantedSubject == "") {
			t.Fatalf("%s: %v", c.role, err)
		} else if err != nil {
			continue
		}
		block, _ := pem.Decode(text)
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			t.Fatal(err)
		}
		if cert.Subject.String() != c.wantedSubject || lasts != c.lasts || time.Until(cert.NotAfter) > lasts {
			t.Errorf("%s: got %s for %s, until %s", c.role, cert.Subject, lasts, cert.NotAfter)
		}
	}
}
