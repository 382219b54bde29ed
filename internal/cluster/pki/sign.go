package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	lifetime = 30 * 24 * time.Hour
	// grace covers a peer whose clock is behind.
	grace = 24 * time.Hour
	// A kubelet asks for a certificate of its own once most of its present one's
	// life has passed. Its bootstrap certificate is therefore born old.
	bootstrapLifetime = 24 * time.Hour
	bootstrapAge      = 20 * bootstrapLifetime
)

// subject is what a certificate says.
type subject struct {
	Name, Group    string
	Hosts          []string
	Server, Client bool
	Bootstrap      bool
}

// renewBefore is how much life a certificate has left when it is replaced.
func (s subject) renewBefore() time.Duration {
	if s.Bootstrap {
		return bootstrapLifetime / 2
	}
	return lifetime / 2
}

// authority is a CA, in PEM. The first certificate is that of the key.
type authority struct{ certificates, key string }

func (a authority) sign(s subject, key crypto.PublicKey, now time.Time) ([]byte, error) {
	ca, err := tls.X509KeyPair([]byte(a.certificates), []byte(a.key))
	if err != nil {
		return nil, fmt.Errorf("the CA in the config cannot sign: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: s.Name},
		NotBefore: now.Add(-grace),
		NotAfter:  now.Add(lifetime),
		KeyUsage:  x509.KeyUsageDigitalSignature,
	}
	if s.Bootstrap {
		template.NotBefore, template.NotAfter = now.Add(-bootstrapAge), now.Add(bootstrapLifetime)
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

// SignForNode issues one of a node's certificates, on a control plane. It
// leaves out any address with which the node could pose as an apiserver.
func SignForNode(cfg *document.Config, servers []resources.Server, node string, use clusterv1.CertificateUse, publicKey []byte, addresses []netip.Addr) ([]byte, error) {
	if cfg.Secrets.ControlPlane == nil {
		return nil, errors.New("only a control plane issues Kubernetes certificates")
	}
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, errors.New("the public key is not in PKIX form")
	}
	s, err := nodeSubject(node, use, slices.DeleteFunc(slices.Clone(addresses), func(ip netip.Addr) bool {
		// A zone would get an address past these comparisons, and is not part of a certificate.
		return ip.IsLoopback() || ip.Zone() != "" || ip.String() == endpointHost(cfg.Settings) ||
			slices.ContainsFunc(cfg.Settings.Servers, func(s document.Server) bool { return s.Name != node && s.Address == ip.String() }) ||
			slices.ContainsFunc(cfg.Settings.Network.ServiceCIDR, func(p netip.Prefix) bool { return p.Contains(ip) }) ||
			slices.ContainsFunc(servers, func(s resources.Server) bool { return s.Name != node && s.Address == ip })
	}))
	if err != nil {
		return nil, err
	}
	return authority{cfg.Trust.KubernetesCA, cfg.Secrets.ControlPlane.KubernetesCAKey}.sign(s, key, time.Now())
}

func texts(addresses []netip.Addr) []string {
	out := make([]string, len(addresses))
	for i, ip := range addresses {
		out[i] = ip.String()
	}
	return out
}
