package document

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Document is any of the three kinds.
type Document interface {
	Trust | Secrets | Settings
	kind() kind
	header() Header
}

type kind string

const (
	kindTrust    kind = "trust"
	kindSecrets  kind = "secrets"
	kindSettings kind = "settings"
)

// maxSignatures bounds the work that one envelope can cause.
const maxSignatures = 8

func (Trust) kind() kind        { return kindTrust }
func (Secrets) kind() kind      { return kindSecrets }
func (Settings) kind() kind     { return kindSettings }
func (h Header) header() Header { return h }

// payloadType is signed with the payload, so one kind cannot pass for another.
func (k kind) payloadType() string { return "application/vnd.keelson." + string(k) + "+json" }

// Sign wraps doc, exactly as given, in an envelope. The same arguments give the same bytes.
func Sign[T Document](doc T, key ed25519.PrivateKey) (Envelope, error) {
	if len(key) != ed25519.PrivateKeySize {
		return nil, errors.New("the signing key is missing or is not an Ed25519 key")
	}
	payload, err := json.Marshal(doc)
	if err != nil {
		return nil, fmt.Errorf("encode the %s document: %w", doc.kind(), err)
	}
	payloadType := doc.kind().payloadType()
	return json.Marshal(dsse.Envelope{
		PayloadType: payloadType,
		Payload:     base64.StdEncoding.EncodeToString(payload),
		Signatures: []dsse.Signature{{
			KeyID: identity.Fingerprint(ed25519.PublicKey(key[ed25519.SeedSize:])),
			Sig:   base64.StdEncoding.EncodeToString(ed25519.Sign(key, dsse.PAE(payloadType, payload))),
		}},
	})
}

// Peek returns the document in an envelope, and verifies nothing.
func Peek[T Document](envelope Envelope) (T, error) {
	var doc T
	s, err := unwrap(doc.kind(), envelope)
	if err != nil {
		return doc, err
	}
	return decode[T](s)
}

// Digest returns the SHA-256 of the payload that Sign makes of secrets. It lets
// a client tell whether a node has these secrets without reading them back.
func Digest(secrets Secrets) []byte {
	payload, _ := json.Marshal(secrets) // Strings, bytes and numbers always encode.
	sum := sha256.Sum256(payload)
	return sum[:]
}

// ParseBundle reads a bundle's JSON, and verifies nothing.
func ParseBundle(data []byte) (Bundle, error) {
	var bundle Bundle
	// PowerShell saves redirected output with a byte order mark, often as UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || json.Unmarshal(data, &bundle) != nil || bundle.Version == 0 {
		return Bundle{}, refuse(ErrMalformed, "this is not a whole config bundle; make one with: osctl render NODE --format bundle")
	}
	if bundle.Version != FormatVersion {
		return Bundle{}, versionError("bundle", bundle.Version)
	}
	for _, envelope := range []*Envelope{&bundle.Trust, &bundle.Secrets, &bundle.Settings} {
		if string(*envelope) == "null" {
			*envelope = nil
		}
	}
	return bundle, nil
}

func versionError(what string, version int) error {
	return refuse(ErrVersion, "the %s has format version %d, and this release reads version %d; render it with an osctl of this release",
		what, version, FormatVersion)
}

// signed is an envelope taken apart, and not yet believed.
type signed struct {
	kind       kind
	payload    []byte
	signatures []dsse.Signature
}

func unwrap(k kind, raw Envelope) (signed, error) {
	if len(raw) == 0 {
		return signed{}, refuse(ErrIncomplete, "the %s document is missing, and a node needs all three; run osctl apply-config as an admin", k)
	}
	var envelope dsse.Envelope
	if json.Unmarshal(raw, &envelope) != nil || envelope.PayloadType == "" || len(envelope.Signatures) > maxSignatures {
		return signed{}, refuse(ErrMalformed, "the %s document is not a whole signed envelope; make it again with osctl render", k)
	}
	if envelope.PayloadType != k.payloadType() {
		return signed{}, refuse(ErrMalformed, "expected a %s document, but this one has type %.80q; make it again with osctl render", k, envelope.PayloadType)
	}
	payload, err := envelope.DecodeB64Payload()
	if err != nil {
		return signed{}, k.altered()
	}
	return signed{kind: k, payload: payload, signatures: envelope.Signatures}, nil
}

func (k kind) altered() error {
	return refuse(ErrAltered, "the %s document was altered or damaged after it was signed, so its signature does not match; make it again with osctl render", k)
}

func (s signed) signedBy(key ed25519.PublicKey) bool {
	message := dsse.PAE(s.kind.payloadType(), s.payload)
	return slices.ContainsFunc(s.signatures, func(signature dsse.Signature) bool {
		// DSSE allows both base64 alphabets.
		raw, err := base64.StdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(signature.Sig))
		return err == nil && ed25519.Verify(key, message, raw)
	})
}

// names reports whether a signature claims to be by key. The claim is not
// signed, and only ever chooses between two refusals.
func (s signed) names(key ed25519.PublicKey) bool {
	id := identity.Fingerprint(key)
	return slices.ContainsFunc(s.signatures, func(signature dsse.Signature) bool { return signature.KeyID == id })
}

func (s signed) header() (Header, error) {
	var header Header
	if json.Unmarshal(s.payload, &header) != nil {
		return Header{}, s.kind.altered()
	}
	return header, nil
}

func decode[T Document](s signed) (T, error) {
	var doc, zero T
	header, err := s.header()
	if err != nil {
		return zero, err
	}
	if header.Version != FormatVersion {
		return zero, versionError(string(s.kind)+" document", header.Version)
	}
	if json.Unmarshal(s.payload, &doc) != nil {
		return zero, refuse(ErrMalformed, "the %s document has a value of the wrong type; make it again with osctl render", s.kind)
	}
	return doc, nil
}

// refuseUnknownFields keeps a node from ignoring a setting that it does not
// know. Trust and secrets are spared: every release must be able to read them.
func refuseUnknownFields(s signed) error {
	decoder := json.NewDecoder(bytes.NewReader(s.payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(new(Settings)); err != nil {
		return refuse(ErrVersion, "the settings need a newer release (%s); upgrade the node, or leave that setting out",
			strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}
