package pki

import (
	"crypto/x509"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Issuer is what a control plane goes by when it signs for a node.
type Issuer struct {
	Config  *document.Config
	Servers []resources.Server
	Records map[string]resources.Record
}

// Request is a node's call for one of its certificates.
type Request struct {
	Node      string
	Use       clusterv1.CertificateUse
	PublicKey []byte
	// Addresses are those that the node claims, and From the one that its call came from.
	Addresses []netip.Addr
	From      netip.Addr
}

// Sign leaves out any address with which the node could pose as an apiserver or as another node.
func (i Issuer) Sign(r Request) ([]byte, error) {
	keys := i.Config.Secrets.ControlPlane
	if keys == nil {
		return nil, errors.New("only a control plane issues Kubernetes certificates")
	}
	key, err := x509.ParsePKIXPublicKey(r.PublicKey)
	if err != nil {
		return nil, errors.New("the public key is not in PKIX form")
	}
	granted := slices.DeleteFunc(slices.Clone(r.Addresses), func(ip netip.Addr) bool { return i.reserved(r.Node, ip) || i.disputed(r, ip) })
	s, err := nodeSubject(r.Node, r.Use, granted)
	if err != nil {
		return nil, err
	}
	s.Provisional = s.Server && slices.ContainsFunc(r.Addresses, func(ip netip.Addr) bool { return i.disputed(r, ip) })
	return newAuthority(i.Config, i.Config.Trust.KubernetesCA, keys.KubernetesCAKey).sign(s, key, time.Now())
}

// reserved reports whether a client may expect an apiserver at ip.
func (i Issuer) reserved(node string, ip netip.Addr) bool {
	settings := i.Config.Settings
	// A zone would get an address past these comparisons, and is not part of a certificate.
	return ip.IsLoopback() || ip.Zone() != "" || ip.String() == endpointHost(settings) || ip == settings.Network.VIP ||
		slices.ContainsFunc(settings.Servers, func(s document.Server) bool { return s.Name != node && s.Address == ip.String() }) ||
		slices.ContainsFunc(settings.Network.ServiceCIDR, func(p netip.Prefix) bool { return p.Contains(ip) }) ||
		slices.ContainsFunc(i.Servers, func(s resources.Server) bool { return s.Name != node && s.Address == ip })
}

// disputed reports whether another node claims ip too, and the caller was not seen
// at it. A record is only its node's word, so being seen there outweighs it.
func (i Issuer) disputed(r Request, ip netip.Addr) bool {
	if ip == r.From || slices.ContainsFunc(i.Servers, func(s resources.Server) bool { return s.Name == r.Node && s.Address == ip && r.From.IsLoopback() }) {
		return false
	}
	for name, record := range i.Records {
		if name != r.Node && slices.Contains(record.Addresses, ip) {
			return true
		}
	}
	return false
}
