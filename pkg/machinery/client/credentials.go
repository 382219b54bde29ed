package client

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Credentials say who a client is, and which server it accepts.
type Credentials struct {
	certificate tls.Certificate
	// err is why there is no certificate. Dial reports it.
	err    error
	verify func(*x509.Certificate) error
}

// AsPerson is a person of a cluster who expects the named node, or any of its nodes if node is "".
func AsPerson(key ed25519.PrivateKey, trustID string, machineCAs []string, node string) Credentials {
	certificate, err := identity.PersonCertificate(key, trustID)
	return Credentials{certificate: certificate, err: err, verify: func(cert *x509.Certificate) error {
		return expectNode(cert, trustID, machineCAs, node)
	}}
}

// AsClaimant is someone who knows a claim code, and expects the blank node that knows it too.
func AsClaimant(code identity.ClaimCode) Credentials {
	certificate, err := identity.ClaimantCertificate(code)
	return Credentials{certificate: certificate, err: err, verify: func(cert *x509.Certificate) error {
		switch peer := identity.Describe(cert); {
		case identity.IsBlank(code, cert):
			return nil
		case peer.Kind == identity.KindBlank:
			return mismatch(ErrWrongClaimCode, peer, "the claim code is wrong for this node; compare it with the one on the node's console")
		case peer.Kind == identity.KindLocked:
			return errLocked(peer)
		case peer.Kind == identity.KindNode:
			return mismatch(ErrClaimed, peer, "the node is not blank: it is already configured as %.63q; use its cluster's file, or reset it first", peer.Node)
		}
		return errNotKeelson
	}}
}

// AsUnlocker is someone who knows a node's disk key, and expects that node to be locked.
func AsUnlocker(diskKey string) Credentials {
	code := identity.LockCode(diskKey)
	certificate, err := identity.ClaimantCertificate(code)
	return Credentials{certificate: certificate, err: err, verify: func(cert *x509.Certificate) error {
		if identity.IsLocked(code, cert) {
			return nil
		}
		return mismatch(ErrOtherNode, identity.Describe(cert), "the machine there is not locked with this node's key; check the address, and which cluster file is in use")
	}}
}

func errLocked(peer identity.Subject) error {
	return mismatch(ErrLocked, peer, "its disk is locked; see why with osctl get waits, and open it with: osctl unlock")
}

// AsNode is a configured node that expects the named node of its cluster, or
// any etcd or control-plane node if node is "".
func AsNode(cfg *document.Config, node string) Credentials {
	certificate := tls.Certificate{Certificate: [][]byte{cfg.Secrets.APICertificate}, PrivateKey: cfg.Secrets.APIKey}
	return Credentials{certificate: certificate, verify: func(cert *x509.Certificate) error {
		if err := expectNode(cert, cfg.Trust.TrustID, cfg.Trust.MachineCAs, node); err != nil {
			return err
		}
		if peer := identity.Describe(cert); node == "" && !peer.Roles.Server() {
			return mismatch(ErrOtherNode, peer, "node %s answers there, and is no etcd or control-plane node; check the addresses in the cluster file", peer.Node)
		}
		return nil
	}}
}

func expectNode(cert *x509.Certificate, trustID string, machineCAs []string, node string) error {
	peer := identity.Describe(cert)
	_, err := identity.VerifyNode(cert, trustID, machineCAs)
	switch {
	case peer.Kind == identity.KindBlank:
		return mismatch(ErrBlank, peer, "the node is blank; configure it with: osctl apply-config --claim NODE=CODE, using the code on its console")
	case peer.Kind == identity.KindLocked:
		return errLocked(peer)
	case errors.Is(err, identity.ErrOtherCluster):
		return mismatch(ErrOtherCluster, peer, "the node belongs to another cluster, as %.63q; check the address and which cluster file is in use, or reset the node", peer.Node)
	case errors.Is(err, identity.ErrUnknownCA):
		return mismatch(ErrOtherCluster, peer, "the node claims to be of this cluster, but no key in trust.machineCAs vouches for it; check the address, and that the cluster file is current")
	case err != nil:
		return errNotKeelson
	case node != "" && peer.Node != node:
		return mismatch(ErrOtherNode, peer, "node %s answers there, not %s; check the addresses in the cluster file", peer.Node, node)
	}
	return nil
}

// TLS returns a new client configuration that enforces the credentials.
func (c Credentials) TLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		NextProtos: []string{"h2"},
		// VerifyConnection stands in for the usual checks, which need a clock and a host name.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if c.verify == nil || len(state.PeerCertificates) == 0 {
				return errNotKeelson
			}
			return c.verify(state.PeerCertificates[0])
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &c.certificate, c.err
		},
	}
}
