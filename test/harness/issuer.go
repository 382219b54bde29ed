package harness

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// Issuer is an OpenID Connect provider on the gateway of a cluster in namespaces.
type Issuer struct {
	URL string
	// CA vouches for it, in PEM.
	CA string

	c   *Cluster
	key *rsa.PrivateKey
}

// Claims are those of an ID token that tests choose.
type Claims struct {
	Audience string   `json:"aud"`
	Email    string   `json:"email"`
	Groups   []string `json:"groups"`
}

var inToken = base64.RawURLEncoding.EncodeToString

// ServeIssuer serves discovery and keys until the test ends.
func (c *Cluster) ServeIssuer() *Issuer {
	c.t.Helper()
	const address = gateway + ":5556"
	certificate, tlsKey := SelfSigned(c.t, gateway)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(tlsKey))
	c.Must(err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.Must(err)
	i := &Issuer{URL: "https://" + address, CA: certificate, c: c, key: key}
	pages := map[string]string{
		"/.well-known/openid-configuration": fmt.Sprintf(`{"issuer": %q, "jwks_uri": "%[1]s/keys", "id_token_signing_alg_values_supported": ["RS256"]}`, i.URL),
		"/keys":                             fmt.Sprintf(`{"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "e": "AQAB", "n": %q}]}`, inToken(key.N.Bytes())),
	}
	server := &http.Server{
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, pages[r.URL.Path])
		}),
	}
	listener := c.listenOnGateway(address)
	go func() { _ = server.ServeTLS(listener, "", "") }() // It ends with an error, once it is closed.
	c.t.Cleanup(func() { _ = server.Close() })
	return i
}

// Token returns an ID token that lasts an hour.
func (i *Issuer) Token(claims Claims) string {
	i.c.t.Helper()
	payload, err := json.Marshal(struct {
		Claims
		Issuer  string `json:"iss"`
		Expires int64  `json:"exp"`
	}{claims, i.URL, time.Now().Add(time.Hour).Unix()})
	i.c.Must(err)
	signed := inToken([]byte(`{"alg":"RS256"}`)) + "." + inToken(payload)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	i.c.Must(err)
	return signed + "." + inToken(signature)
}

// Bearer returns a client of Kubernetes that has a token, and no certificate.
func (c *Cluster) Bearer(token string) *API {
	c.t.Helper()
	url, settings := c.readKubeconfig()
	settings.Certificates = nil
	api := c.newAPI(url, &http.Transport{TLSClientConfig: settings})
	api.token = token
	return api
}
