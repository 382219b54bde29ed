package harness

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// nesting is how often a secret may be wrapped in base64: as PEM, in a document, in an envelope, in JSON.
const nesting = 4

var (
	base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{16,}`)
	// unwrap joins the lines of PEM, also inside JSON, and leaves one alphabet of base64.
	unwrap = strings.NewReplacer(`\\n`, "", `\n`, "", "\n", "", "\r", "", "-", "+", "_", "/")
)

// Planted is a set of secrets to search for, with the forms of each by its name.
type Planted map[string][][]byte

// Add takes a secret's own bytes.
func (p Planted) Add(name string, secret []byte) {
	inHex := hex.EncodeToString(secret)
	quoted := fmt.Sprintf("%q", secret)
	for _, form := range []string{string(secret), inHex, strings.ToUpper(inHex), url.QueryEscape(string(secret)), strings.Trim(fmt.Sprintf("%d", secret), "[]"), quoted[1 : len(quoted)-1]} {
		if !slices.ContainsFunc(p[name], func(known []byte) bool { return string(known) == form }) {
			p[name] = append(p[name], []byte(form))
		}
	}
}

// AddPEM takes the secret number of each private key in a text, which every encoding of the key holds.
func (p Planted) AddPEM(t T, name, text string) {
	t.Helper()
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if err != nil {
			key, _ = x509.ParseECPrivateKey(block.Bytes)
		}
		secret := block.Bytes
		switch key := key.(type) {
		case ed25519.PrivateKey:
			secret = key.Seed()
		case *ecdsa.PrivateKey:
			if key != nil {
				secret, _ = key.Bytes() // Its curve was good enough to parse.
			}
		}
		p.Add(name, secret)
	}
	if p[name] == nil {
		t.Fatalf("%s holds no private key", name)
	}
}

// In returns the names of those that data holds, in any form, and under any layers of base64.
func (p Planted) In(data []byte) []string {
	found := map[string]bool{}
	for layer := 0; layer <= nesting && len(data) > 0; layer++ {
		for name, forms := range p {
			if slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(data, form) }) {
				found[name] = true
			}
		}
		runs := base64Run.FindAllString(unwrap.Replace(string(data)), -1)
		data = nil
		for _, run := range runs {
			// A run may begin with letters that are no part of the encoding. A letter too many at its end is dropped.
			for skip := range 4 {
				data, _ = base64.RawStdEncoding.AppendDecode(data, []byte(run[skip:]))
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// PlantedInFiles returns the admin's key, all that secrets.age holds, and what is derived from it for a node.
func (c *Cluster) PlantedInFiles(node string) Planted {
	c.t.Helper()
	p, s := Planted{}, c.secrets()
	p.Add("the admin's key", c.adminKey().Seed())
	p.Add("the machine CA's key", s.MachineCAKey.Seed())
	p.Add("the claim seed", s.ClaimSeed)
	p.Add("the recovery key", s.RecoveryKey)
	p.AddPEM(c.t, "the Kubernetes CA's key", s.KubernetesCA.Key)
	p.AddPEM(c.t, "the front proxy CA's key", s.FrontProxyCA.Key)
	p.AddPEM(c.t, "the etcd CA's key", s.EtcdCA.Key)
	p.AddPEM(c.t, "a service account key", strings.Join(s.ServiceAccountKeys, ""))
	for _, key := range s.DecryptionKeys() {
		p.Add("an encryption key", key.Key)
	}
	for name, text := range map[string]string{"the proxy's password": s.ProxyPassword, "the S3 access key": s.S3.AccessKey, "the S3 secret key": s.S3.SecretKey} {
		if text != "" {
			p.Add(name, []byte(text))
		}
	}
	for _, password := range s.RegistryPasswords {
		p.Add("a registry's password", []byte(password))
	}
	p.Add("the node's API key", c.nodeConfig(node).Secrets.APIKey.Seed())
	p.Add("the node's disk key", []byte(identity.DeriveDiskKey(s.RecoveryKey, node)))
	p.Add("the node's claim code", []byte(identity.DeriveClaimCode(s.ClaimSeed, node).String()))
	return p
}

// ClientWithKey connects to a node's machine API as the person with that key, or as the admin if it is nil.
func (c *Cluster) ClientWithKey(node string, key ed25519.PrivateKey) *client.Client {
	c.t.Helper()
	if key == nil {
		key = c.adminKey()
	}
	trust := c.Config().Trust
	conn, err := client.Dial(c.Deadline(), node, client.AsPerson(key, trust.ID, trust.MachineCAs, node), c.toMachineAPI(node))
	c.Must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
