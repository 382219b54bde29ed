package secrets

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// FormatVersion is the version of the JSON inside secrets.age.
const FormatVersion = 1

// Secrets is the content of secrets.age.
type Secrets struct {
	Version int `json:"version"`
	// TrustID ties the secrets to the cluster file's trust.id.
	TrustID string `json:"trustID"`
	// MachineCAKey vouches for the nodes' API certificates.
	MachineCAKey ed25519.PrivateKey `json:"machineCAKey"`
	// ClaimSeed is what the nodes' default claim codes are derived from.
	ClaimSeed    []byte `json:"claimSeed"`
	KubernetesCA CA     `json:"kubernetesCA"`
	FrontProxyCA CA     `json:"frontProxyCA"`
	EtcdCA       CA     `json:"etcdCA"`
	// ServiceAccountKeys are in PEM, and the first signs.
	ServiceAccountKeys []string                 `json:"serviceAccountKeys"`
	EncryptionKeys     []document.EncryptionKey `json:"encryptionKeys"`
}

// CA is a certificate authority, in PEM.
type CA struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// Generate makes the secrets of a new cluster.
func Generate() (*Secrets, error) {
	kubernetes, err1 := newCA("kubernetes")
	frontProxy, err2 := newCA("front-proxy")
	etcd, err3 := newCA("etcd")
	_, serviceAccount, err4 := newKey()
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	return &Secrets{
		Version:            FormatVersion,
		TrustID:            hex.EncodeToString(random(16)),
		MachineCAKey:       ed25519.NewKeyFromSeed(random(ed25519.SeedSize)),
		ClaimSeed:          random(32),
		KubernetesCA:       kubernetes,
		FrontProxyCA:       frontProxy,
		EtcdCA:             etcd,
		ServiceAccountKeys: []string{serviceAccount},
		EncryptionKeys:     []document.EncryptionKey{{Name: "key1", Key: random(32)}},
	}, nil
}

func (s *Secrets) complete() bool {
	for _, ca := range []CA{s.KubernetesCA, s.FrontProxyCA, s.EtcdCA} {
		if ca.Certificate == "" || ca.Key == "" {
			return false
		}
	}
	return s.TrustID != "" && len(s.MachineCAKey) == ed25519.PrivateKeySize &&
		len(s.ClaimSeed) > 0 && len(s.ServiceAccountKeys) > 0 && len(s.EncryptionKeys) > 0
}

func random(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

func newKey() (*ecdsa.PrivateKey, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, encodePEM("EC PRIVATE KEY", der), err
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// newCA takes no date from the clock: that of a node, or of this machine, may be years out.
func newCA(name string) (CA, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return CA{}, err
	}
	start := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name + "-ca"},
		NotBefore:             start,
		NotAfter:              start.AddDate(100, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return CA{Certificate: encodePEM("CERTIFICATE", der), Key: keyPEM}, err
}
