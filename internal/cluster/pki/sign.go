package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// grace covers a peer whose clock is behind.
	grace = 24 * time.Hour
	// A kubelet asks for a certificate of its own once most of its present one's
	// life has passed. Its bootstrap certificate is therefore born old.
	bootstrapLifetime = 24 * time.Hour
	bootstrapAges     = 20
	// askAgain is when a certificate that lacks a disputed address is due for
	// renewal. The other node's record may only be out of date.
	askAgain = 10 * time.Minute
)

// subject is what a certificate says.
type subject struct {
	Name, Group    string
	Hosts          []string
	Server, Client bool
	Bootstrap      bool
	// Provisional has the node ask for another soon.
	Provisional bool
}

// authority is a CA, in PEM. The first certificate is that of the key.
type authority struct {
	certificates, key string
	// lifetime is that of what it issues.
	lifetime time.Duration
	// rotations has every certificate issued anew in each phase of a rotation.
	rotations uint64
}

func newAuthority(cfg *document.Config, certificates, key string) authority {
	return authority{certificates, key, cfg.Settings.Upkeep.Lifetime(), cfg.Trust.Rotations}
}

func (a authority) lifetimeOf(s subject) time.Duration {
	if s.Bootstrap {
		return min(a.lifetime, bootstrapLifetime)
	}
	return a.lifetime
}

// renewBefore is how much life a certificate has left when it is replaced.
func (a authority) renewBefore(s subject) time.Duration { return a.lifetimeOf(s) / 2 }

// checkInterval is by the monotonic clock, so a jump of the date is noticed too.
func (a authority) checkInterval() time.Duration { return min(time.Minute, a.lifetime/48) }

// stamps stand for the certificate that signs, and for the set of them in whatever order.
func (a authority) stamps() (signer, trusted string) {
	var sums []string
	for block, rest := pem.Decode([]byte(a.certificates)); block != nil; block, rest = pem.Decode(rest) {
		sums = append(sums, fmt.Sprintf("%.8x", sha256.Sum256(block.Bytes)))
	}
	return cmp.Or(sums...), strings.Join(slices.Sorted(slices.Values(sums)), "+")
}

func (a authority) sign(s subject, key crypto.PublicKey, now time.Time) ([]byte, error) {
	ca, err := tls.X509KeyPair([]byte(a.certificates), []byte(a.key))
	if err != nil {
		return nil, fmt.Errorf("the CA in the config cannot sign: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: s.Name},
		NotBefore: now.Add(-grace),
		NotAfter:  now.Add(a.lifetimeOf(s)),
		KeyUsage:  x509.KeyUsageDigitalSignature,
	}
	if s.Bootstrap {
		template.NotBefore = now.Add(-bootstrapAges * bootstrapLifetime)
	}
	if s.Provisional {
		template.NotAfter = now.Add(min(a.renewBefore(s)+askAgain, a.lifetime))
	}
	if s.Group != "" {
		template.Subject.Organization = []string{s.Group}
	}
	if s.Server {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if s.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, host := range s.Hosts {
		if ip, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key, ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}

func nodeSubject(node string, use clusterv1.CertificateUse, addresses []netip.Addr) (subject, error) {
	s := subject{Name: "system:node:" + node, Group: "system:nodes"}
	switch use {
	case clusterv1.CertificateUse_CERTIFICATE_USE_BOOTSTRAP:
		s.Client, s.Bootstrap = true, true
	case clusterv1.CertificateUse_CERTIFICATE_USE_SERVING:
		s.Server, s.Hosts = true, append([]string{node}, texts(addresses)...)
	case clusterv1.CertificateUse_CERTIFICATE_USE_PROXY:
		s = subject{Name: "system:kube-proxy", Client: true}
	default:
		return s, errors.New("this release does not issue that kind of certificate")
	}
	return s, nil
}

func texts(addresses []netip.Addr) []string {
	out := make([]string, len(addresses))
	for i, ip := range addresses {
		out[i] = ip.String()
	}
	return out
}
