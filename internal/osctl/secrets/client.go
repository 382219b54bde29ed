package secrets

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"time"
)

// IssueAdmin mints a Kubernetes client certificate with full rights, and
// returns it and its key in PEM.
func (s *Secrets) IssueAdmin(person string, now time.Time, lifetime time.Duration) (certificate, key string, err error) {
	issuer := s.KubernetesCA
	// From when every apiserver takes it, the new CA issues what outlasts the rotation.
	if r := s.Rotation; r.Has(KubernetesCA) && r.Phase == PhaseTrust && r.Done {
		issuer = *issuer.Other
	}
	ca, err := tls.X509KeyPair([]byte(issuer.Certificate), []byte(issuer.Key))
	if err != nil {
		return "", "", errors.New("the Kubernetes CA in the secrets is damaged; restore the file from version control")
	}
	private, key, err := newKey()
	if err != nil {
		return "", "", err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: person, Organization: []string{"system:masters"}},
		// A day's grace covers a node whose clock is set to another time zone.
		NotBefore:   now.AddDate(0, 0, -1),
		NotAfter:    now.Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, private.Public(), ca.PrivateKey)
	return encodePEM("CERTIFICATE", der), key, err
}
