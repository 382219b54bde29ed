package identity

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Kind says what holds a certificate. It is empty for a certificate that is not Keelson's.
type Kind string

// The holders of certificates.
const (
	KindPerson   Kind = "person"
	KindNode     Kind = "node"
	KindClaimant Kind = "claimant"
	KindBlank    Kind = "blank"
	KindLocked   Kind = "locked"
)

// Subject is what a certificate says about its holder.
type Subject struct {
	Kind Kind
	// TrustID is set for people and nodes.
	TrustID string
	// Node and Roles are set for nodes.
	Node  string
	Roles config.Roles
	Key   ed25519.PublicKey
}

// The reasons why VerifyNode refuses a certificate.
var (
	ErrNotNode      = errors.New("the certificate is not that of a configured node")
	ErrOtherCluster = errors.New("the certificate is from another cluster")
	ErrUnknownCA    = errors.New("the certificate is not signed by a key in trust.machineCAs")
)

// A subject travels as one URI name, such as keelson:node?name=cp1&role=etcd&trust=ID.
const scheme = "keelson"

func (s Subject) uri() *url.URL {
	query := url.Values{"role": s.Roles.Strings()}
	if s.TrustID != "" {
		query.Set("trust", s.TrustID)
	}
	if s.Node != "" {
		query.Set("name", s.Node)
	}
	return &url.URL{Scheme: scheme, Opaque: string(s.Kind), RawQuery: query.Encode()}
}

// Describe returns what cert claims, and verifies none of it. After a handshake
// only Key is proven.
func Describe(cert *x509.Certificate) Subject {
	if cert == nil {
		return Subject{}
	}
	key, ok := cert.PublicKey.(ed25519.PublicKey)
	if !ok || len(cert.URIs) != 1 || cert.URIs[0].Scheme != scheme {
		return Subject{Key: key}
	}
	query := cert.URIs[0].Query()
	switch kind := Kind(cert.URIs[0].Opaque); kind {
	case KindBlank, KindLocked, KindClaimant:
		return Subject{Kind: kind, Key: key}
	case KindPerson:
		return Subject{Kind: kind, Key: key, TrustID: query.Get("trust")}
	case KindNode:
		subject := Subject{Kind: kind, Key: key, TrustID: query.Get("trust"), Node: query.Get("name")}
		for _, role := range query["role"] {
			subject.Roles = append(subject.Roles, config.Role(role))
		}
		return subject
	}
	return Subject{Key: key}
}

// PersonCertificate is what a person shows to the nodes of one cluster.
func PersonCertificate(key ed25519.PrivateKey, trustID string) (tls.Certificate, error) {
	return selfSigned(key, Subject{Kind: KindPerson, TrustID: trustID})
}

// IssueNode returns a node's key and DER certificate. The same arguments give
// the same bytes, so rendering a config twice makes no new generation.
func IssueNode(ca ed25519.PrivateKey, trustID, node string, roles config.Roles) (ed25519.PrivateKey, []byte, error) {
	if len(ca) != ed25519.PrivateKeySize {
		return nil, nil, errKeySize
	}
	if trustID == "" || node == "" {
		return nil, nil, errors.New("a node's certificate needs a trust ID and a node name")
	}
	roles = roles.Sorted()
	key := ed25519.NewKeyFromSeed(derive(ca.Seed(), "node", trustID, node, roles.String()))
	subject := Subject{Kind: KindNode, TrustID: trustID, Node: node, Roles: roles, Key: publicHalf(key)}
	der, err := issue(subject, "Keelson machine CA", ca)
	if err != nil {
		return nil, nil, err
	}
	return key, der, nil
}

// VerifyNode checks that one of the machine CAs vouches for cert as a node of this cluster.
func VerifyNode(cert *x509.Certificate, trustID string, machineCAs []string) (Subject, error) {
	subject := Describe(cert)
	if subject.Kind != KindNode || subject.Node == "" {
		return Subject{}, ErrNotNode
	}
	if subject.TrustID != trustID {
		return Subject{}, ErrOtherCluster
	}
	for _, text := range machineCAs {
		ca, err := ParsePublicKey(text)
		if err == nil && ed25519.Verify(ca, cert.RawTBSCertificate, cert.Signature) {
			return subject, nil
		}
	}
	return Subject{}, ErrUnknownCA
}

func selfSigned(key ed25519.PrivateKey, subject Subject) (tls.Certificate, error) {
	if len(key) != ed25519.PrivateKeySize {
		return tls.Certificate{}, errKeySize
	}
	subject.Key = publicHalf(key)
	der, err := issue(subject, string(subject.Kind), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

func template(subject Subject) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(subject.Key[:16]),
		Subject:      pkix.Name{CommonName: cmp.Or(subject.Node, string(subject.Kind))},
		URIs:         []*url.URL{subject.uri()},
		NotBefore:    time.Unix(0, 0),
		// RFC 5280 reserves this date for certificates that do not expire.
		NotAfter:    time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
}

func issue(subject Subject, issuer string, signer ed25519.PrivateKey) ([]byte, error) {
	parent := &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}
	der, err := x509.CreateCertificate(rand.Reader, template(subject), parent, subject.Key, signer)
	if err != nil {
		return nil, fmt.Errorf("make a %s certificate: %w", subject.Kind, err)
	}
	return der, nil
}
