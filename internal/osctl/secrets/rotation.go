package secrets

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Subject is what a rotation replaces.
type Subject string

// The subjects. KubernetesCA includes the front proxy's.
const (
	SigningKey        Subject = "signing-key"
	MachineCA         Subject = "machine-ca"
	KubernetesCA      Subject = "kubernetes-ca"
	EtcdCA            Subject = "etcd-ca"
	ServiceAccountKey Subject = "service-account-key"
	EncryptionKey     Subject = "encryption-key"
)

// Subjects lists them all.
func Subjects() []Subject {
	return []Subject{SigningKey, MachineCA, KubernetesCA, EtcdCA, ServiceAccountKey, EncryptionKey}
}

// Phase is a step of a rotation. Nodes that are one phase apart work together.
type Phase string

// The phases.
const (
	// PhaseTrust has the new key accepted, while the old one is used.
	PhaseTrust Phase = "trust"
	// PhaseSwitch has the new key used, while the old one is accepted.
	PhaseSwitch Phase = "switch"
	// PhaseRenew changes no key. Now that no server uses the old one, all that was made with it is made again.
	PhaseRenew Phase = "renew"
	// PhaseDrop leaves only the new key.
	PhaseDrop Phase = "drop"
)

// Phases lists them in order.
func Phases() []Phase { return []Phase{PhaseTrust, PhaseSwitch, PhaseRenew, PhaseDrop} }

// Before reports whether p comes before other.
func (p Phase) Before(other Phase) bool {
	return slices.Index(Phases(), p) < slices.Index(Phases(), other)
}

// Rotation is all that is needed to go on with one that was interrupted.
type Rotation struct {
	What []Subject `json:"what"`
	// Then are rotated once this rotation has ended.
	Then  []Subject `json:"then,omitempty"`
	Phase Phase     `json:"phase"`
	// Done is set once all nodes are known to be in the phase.
	Done bool `json:"done,omitempty"`
	// Person is whose signing key goes from OldKey to NewKey. Both are public.
	Person string `json:"person,omitempty"`
	OldKey string `json:"oldKey,omitempty"`
	NewKey string `json:"newKey,omitempty"`
	// OldMachineCA is the public key that is to leave the cluster file.
	OldMachineCA string `json:"oldMachineCA,omitempty"`
}

// Has reports whether the subject is being rotated. A nil Rotation has none.
func (r *Rotation) Has(subject Subject) bool { return r != nil && slices.Contains(r.What, subject) }

// Begin returns the secrets in the first phase of r, with the new keys.
func (s Secrets) Begin(r Rotation) (*Secrets, error) {
	r.Phase, r.Done = PhaseTrust, false
	s.Rotation, s.Rotations = &r, s.Rotations+1
	for name, ca := range s.rotatedCAs() {
		fresh, err := newCA(name)
		if err != nil {
			return nil, err
		}
		ca.Other = &fresh
	}
	if r.Has(MachineCA) {
		r.OldMachineCA, s.OtherMachineCAKey = s.MachineCAs()[0], ed25519.NewKeyFromSeed(random(ed25519.SeedSize))
	}
	if r.Has(ServiceAccountKey) {
		_, key, err := newKey()
		if err != nil {
			return nil, err
		}
		s.ServiceAccountKeys = append(slices.Clip(s.ServiceAccountKeys), key)
	}
	if r.Has(EncryptionKey) {
		// etcd's values name their key, and a counted name could come again after a restore.
		s.EncryptionKeys = append(slices.Clip(s.EncryptionKeys), document.EncryptionKey{Name: "key-" + hex.EncodeToString(random(6)), Key: random(32)})
	}
	return &s, nil
}

// Finished returns the secrets with the phase marked as done.
func (s Secrets) Finished() *Secrets {
	r := *s.Rotation
	r.Done, s.Rotation = true, &r
	return &s
}

// Advance returns the secrets in the next phase, or after the last with no rotation.
func (s Secrets) Advance() *Secrets {
	r := *s.Rotation
	r.Done, s.Rotation = false, &r
	switch r.Phase {
	case PhaseTrust:
		r.Phase = PhaseSwitch
		s.switchKeys()
	case PhaseSwitch:
		r.Phase = PhaseRenew
	case PhaseRenew:
		r.Phase = PhaseDrop
		s.dropKeys()
	case PhaseDrop:
		s.Rotation = nil
		return &s
	}
	s.Rotations++
	return &s
}

// rotatedCAs returns them by their names.
func (s *Secrets) rotatedCAs() map[string]*CA {
	cas := map[string]*CA{}
	if s.Rotation.Has(KubernetesCA) {
		cas["kubernetes"], cas["front-proxy"] = &s.KubernetesCA, &s.FrontProxyCA
	}
	if s.Rotation.Has(EtcdCA) {
		cas["etcd"] = &s.EtcdCA
	}
	return cas
}

func (s *Secrets) switchKeys() {
	for _, ca := range s.rotatedCAs() {
		*ca = CA{Certificate: ca.Other.Certificate, Key: ca.Other.Key, Other: &CA{Certificate: ca.Certificate, Key: ca.Key}}
	}
	if s.Rotation.Has(MachineCA) {
		s.MachineCAKey, s.OtherMachineCAKey = s.OtherMachineCAKey, s.MachineCAKey
	}
	if s.Rotation.Has(ServiceAccountKey) {
		s.ServiceAccountKeys = lastFirst(s.ServiceAccountKeys)
	}
	if s.Rotation.Has(EncryptionKey) {
		s.EncryptionKeys = lastFirst(s.EncryptionKeys)
	}
}

func lastFirst[T any](list []T) []T { return slices.Concat(list[len(list)-1:], list[:len(list)-1]) }

func (s *Secrets) dropKeys() {
	for _, ca := range s.rotatedCAs() {
		ca.Other = nil
	}
	if s.Rotation.Has(MachineCA) {
		s.OtherMachineCAKey = nil
	}
	if s.Rotation.Has(ServiceAccountKey) {
		s.ServiceAccountKeys = s.ServiceAccountKeys[:1]
	}
	if s.Rotation.Has(EncryptionKey) {
		s.EncryptionKeys, s.RestoredKeys = s.EncryptionKeys[:1], nil
	}
}

// holdsBoth reports whether the secrets have what the rest of their rotation needs.
func (s *Secrets) holdsBoth() bool {
	r := s.Rotation
	if len(r.What) == 0 || !slices.Contains(Phases(), r.Phase) {
		return false
	}
	both := !r.Has(MachineCA) || s.OtherMachineCAKey != nil
	for _, ca := range s.rotatedCAs() {
		both = both && ca.Other != nil
	}
	return both || r.Phase == PhaseDrop
}

// TokenKeyID returns how a service account's token names the key that signs now.
func (s *Secrets) TokenKeyID() (string, error) {
	damaged := errors.New("the service-account key in the secrets is damaged; restore the file from version control")
	block, _ := pem.Decode([]byte(s.ServiceAccountKeys[0]))
	if block == nil {
		return "", damaged
	}
	key, err := x509.ParseECPrivateKey(block.Bytes)
	if err != nil {
		return "", damaged
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	sum := sha256.Sum256(public)
	return base64.RawURLEncoding.EncodeToString(sum[:]), err
}
