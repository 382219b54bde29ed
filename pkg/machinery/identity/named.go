package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// ServerName is what an ordinary TLS client calls a node. It never resolves.
func ServerName(node string) string { return node + ".keelson.invalid" }

// NamedCertificate is what a node shows to a client that asks for its ServerName.
// Such a client cannot check the usual one, which has no host name. The same
// arguments give the same bytes, so the client can be told to trust just this one.
func NamedCertificate(key ed25519.PrivateKey, node string) (tls.Certificate, error) {
	if len(key) != ed25519.PrivateKeySize {
		return tls.Certificate{}, errKeySize
	}
	cert := template(Subject{Kind: KindNode, Node: node, Key: publicHalf(key)})
	// Saying that it is no CA keeps one node from vouching for another's name.
	cert.URIs, cert.DNSNames, cert.BasicConstraintsValid = nil, []string{ServerName(node)}, true
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make the certificate of %s: %w", ServerName(node), err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
