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
	"slices"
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
	// OtherMachineCAKey is trusted as well, during a rotation.
	OtherMachineCAKey ed25519.PrivateKey `json:"otherMachineCAKey,omitempty"`
	// ClaimSeed is what the nodes' default claim codes are derived from.
	ClaimSeed    []byte `json:"claimSeed"`
	KubernetesCA CA     `json:"kubernetesCA"`
	FrontProxyCA CA     `json:"frontProxyCA"`
	EtcdCA       CA     `json:"etcdCA"`
	// ServiceAccountKeys are in PEM, and the first signs.
	ServiceAccountKeys []string                 `json:"serviceAccountKeys"`
	EncryptionKeys     []document.EncryptionKey `json:"encryptionKeys"`
	// RecoveryKey is what the nodes' disk keys are derived from.
	RecoveryKey []byte `json:"recoveryKey,omitempty"`
	// ProxyPassword is that of the user in proxy.url.
	ProxyPassword string `json:"proxyPassword,omitempty"`
	// RegistryPasswords are those of the usernames in registries, by host.
	RegistryPasswords map[string]string `json:"registryPasswords,omitempty"`
	// Deploy holds the values that manifests and charts name.
	Deploy document.DeploySecrets `json:"deploy,omitzero"`
	// S3 opens the bucket in backup.s3.
	S3 document.S3Credentials `json:"s3,omitzero"`
	// RestoredKeys only decrypt. They are an old backup's, until its Secrets are encrypted anew.
	RestoredKeys []document.EncryptionKey `json:"restoredKeys,omitempty"`
	// Rotations counts the phases so far, and so says which of two copies is the newer.
	Rotations uint64 `json:"rotations,omitempty"`
	// Rotation is the one under way.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// CA is a certificate authority, in PEM.
type CA struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	// Other is trusted as well, during a rotation.
	Other *CA `json:"other,omitempty"`
}

// Bundle returns the certificates to trust, that of the key first.
func (ca CA) Bundle() string {
	if ca.Other == nil {
		return ca.Certificate
	}
	return ca.Certificate + ca.Other.Certificate
}

// MachineCAs returns the public keys to trust, that which signs first.
func (s *Secrets) MachineCAs() []string {
	keys := []string{Key{Private: s.MachineCAKey}.Public()}
	if s.OtherMachineCAKey != nil {
		keys = append(keys, Key{Private: s.OtherMachineCAKey}.Public())
	}
	return keys
}

// DecryptionKeys returns all keys that a Secret in etcd may need, that which encrypts first.
func (s *Secrets) DecryptionKeys() []document.EncryptionKey {
	return slices.Concat(s.EncryptionKeys, s.RestoredKeys)
}

// WithKeysOf returns secrets that also decrypt what a backup's did, or s if it does already.
func (s *Secrets) WithKeysOf(backup *Secrets) *Secrets {
	next := *s
	for _, key := range backup.DecryptionKeys() {
		if !slices.ContainsFunc(next.DecryptionKeys(), func(k document.EncryptionKey) bool { return k.Name == key.Name }) {
			next.RestoredKeys = append(slices.Clip(next.RestoredKeys), key)
		}
	}
	if len(next.RestoredKeys) == len(s.RestoredKeys) {
		return s
	}
	return &next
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
		RecoveryKey:        random(32),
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
	if s.Rotation != nil && !s.holdsBoth() {
		return false
	}
	if s.OtherMachineCAKey != nil && len(s.OtherMachineCAKey) != ed25519.PrivateKeySize {
		return false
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
