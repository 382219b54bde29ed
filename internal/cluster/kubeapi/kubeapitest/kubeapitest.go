// Package kubeapitest stands in for an apiserver, on loopback.
package kubeapitest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
)

const kubeconfig = `
clusters:
  - cluster: {server: %q, certificate-authority-data: %s}
users:
  - user: {client-certificate: pair.pem, client-key: pair.pem}
`

// Serve runs handler until the test ends, and returns the path of a kubeconfig for it.
func Serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, atomicfile.Write(path, fmt.Appendf(nil, kubeconfig, server.URL, base64.StdEncoding.EncodeToString(ca)), 0o600))
	Issue(t, path, "test")
	return path
}

// Issue replaces the certificate behind a kubeconfig from Serve.
func Issue(t *testing.T, kubeconfigPath, user string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	pair := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	check(t, atomicfile.Write(filepath.Join(filepath.Dir(kubeconfigPath), "pair.pem"), pair, 0o600))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
