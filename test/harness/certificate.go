package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"time"
)

// SelfSigned returns, in PEM, a certificate that is its own CA, for names and IP addresses.
func SelfSigned(t T, hosts ...string) (certificate, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// ServedCertificate returns the certificate that a node shows on a port, valid or not.
func (c *Cluster) ServedCertificate(node, port string) *x509.Certificate {
	c.t.Helper()
	ctx := c.Deadline()
	conn, err := c.MemberDialer(node, port)(ctx)
	c.Must(err)
	defer func() { _ = conn.Close() }()
	// In TLS 1.3 a client's handshake is over before the server can miss its certificate.
	secured := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13})
	c.Must(secured.HandshakeContext(ctx))
	return secured.ConnectionState().PeerCertificates[0]
}
