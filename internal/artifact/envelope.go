package artifact

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// PayloadType is signed with the statement, so that nothing else signed by the
// same key can pass for one.
const PayloadType = "application/vnd.keelson.release+json"

const (
	// MaxEnvelopeSize is the most that a reader need hold in memory.
	MaxEnvelopeSize = 64 << 10
	// maxSignatures bounds the work that one envelope can cause.
	maxSignatures = 8
)

// The reasons for which an envelope is refused.
var (
	ErrMalformed = errors.New("this is not a Keelson image")
	ErrUnsigned  = errors.New("the image is not signed")
	ErrAltered   = errors.New("the image was altered or damaged after it was signed")
	ErrUntrusted = errors.New("the image is signed by a key that is not trusted")
)

// Sign wraps s in a DSSE envelope. A zero s.Format means the current one. The
// same arguments give the same bytes.
func Sign(s Statement, key ed25519.PrivateKey) ([]byte, error) {
	if len(key) != ed25519.PrivateKeySize {
		return nil, errors.New("the signing key is missing or is not an Ed25519 key")
	}
	if s.Format == 0 {
		s.Format = Format
	}
	payload, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return json.Marshal(dsse.Envelope{
		PayloadType: PayloadType,
		Payload:     base64.StdEncoding.EncodeToString(payload),
		Signatures: []dsse.Signature{{
			// The whole key and not its fingerprint, so that a refusal can print it.
			KeyID: PublicKey(key),
			Sig:   base64.StdEncoding.EncodeToString(ed25519.Sign(key, dsse.PAE(PayloadType, payload))),
		}},
	})
}

// PublicKey returns the public half of key, as trust.imageKeys takes it.
func PublicKey(key ed25519.PrivateKey) string {
	return identity.FormatPublicKey(ed25519.PublicKey(key[ed25519.SeedSize:]))
}

// Peek returns the statement in an envelope, and checks no signature.
func Peek(envelope []byte) (Statement, error) {
	s, err := unwrap(envelope)
	if err != nil {
		return Statement{}, err
	}
	return decodeStatement(s.payload)
}

// Signer returns the public key that signed an envelope. Anyone can sign, so
// this shows that the envelope is intact, and not that it may be trusted.
func Signer(envelope []byte) (string, error) {
	s, err := unwrap(envelope)
	if err != nil {
		return "", err
	}
	return s.signer()
}

// Verify returns the statement in an envelope that one of keys has signed. The
// keys are in OpenSSH's one-line form; one that is not trusts nobody.
func Verify(envelope []byte, keys []string) (Statement, error) {
	s, err := unwrap(envelope)
	if err != nil {
		return Statement{}, err
	}
	for _, text := range keys {
		if key, err := identity.ParsePublicKey(text); err == nil && s.signedBy(key) {
			return decodeStatement(s.payload)
		}
	}
	signer, err := s.signer()
	if err != nil {
		return Statement{}, err
	}
	return Statement{}, fmt.Errorf("%w: %s; if you trust its builder, add that key to trust.imageKeys and run osctl apply-config", ErrUntrusted, signer)
}

// signed is an envelope taken apart, and not yet believed.
type signed struct {
	payload    []byte
	signatures []dsse.Signature
}

func unwrap(raw []byte) (signed, error) {
	var e dsse.Envelope
	if len(raw) > MaxEnvelopeSize || json.Unmarshal(raw, &e) != nil || e.PayloadType != PayloadType || len(e.Signatures) > maxSignatures {
		return signed{}, fmt.Errorf("%w: it has no signed statement of a release; build it with make image", ErrMalformed)
	}
	payload, err := e.DecodeB64Payload()
	if err != nil {
		return signed{}, fmt.Errorf("%w; fetch or build it again", ErrAltered)
	}
	return signed{payload, e.Signatures}, nil
}

func (s signed) signer() (string, error) {
	if len(s.signatures) == 0 {
		return "", fmt.Errorf("%w; build it with make image, which signs it", ErrUnsigned)
	}
	for _, signature := range s.signatures {
		if key, err := identity.ParsePublicKey(signature.KeyID); err == nil && s.signedBy(key) {
			return identity.FormatPublicKey(key), nil
		}
	}
	return "", fmt.Errorf("%w, so its signature does not match; fetch or build it again", ErrAltered)
}

func (s signed) signedBy(key ed25519.PublicKey) bool {
	message := dsse.PAE(PayloadType, s.payload)
	return slices.ContainsFunc(s.signatures, func(signature dsse.Signature) bool {
		// DSSE allows both base64 alphabets.
		raw, err := base64.StdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(signature.Sig))
		return err == nil && ed25519.Verify(key, message, raw)
	})
}
