package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// ClaimCode is the 120-bit secret that a blank node shares with whoever may configure it.
type ClaimCode [15]byte

const (
	crockford   = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
	codeLength  = 24
	groupLength = 4
)

var codeEncoding = base32.NewEncoding(crockford).WithPadding(base32.NoPadding)

// NewClaimCode returns a random code.
func NewClaimCode() ClaimCode {
	var code ClaimCode
	_, _ = rand.Read(code[:]) // It never returns an error.
	return code
}

// DeriveClaimCode returns the code of one node from a cluster's secret seed.
// Knowing one node's code tells nothing about another's.
func DeriveClaimCode(seed []byte, node string) ClaimCode {
	return ClaimCode(derive(seed, "claim code", node))
}

// ParseClaimCode reads a code as people copy it from a console: in either case,
// with any dashes and spaces, and with O for 0 and I or L for 1.
func ParseClaimCode(text string) (ClaimCode, error) {
	var digits []byte
	for _, r := range strings.ToUpper(text) {
		switch {
		case unicode.IsSpace(r) || unicode.Is(unicode.Dash, r):
		case r == 'O':
			digits = append(digits, '0')
		case r == 'I' || r == 'L':
			digits = append(digits, '1')
		case strings.ContainsRune(crockford, r):
			digits = append(digits, string(r)...)
		default:
			return ClaimCode{}, fmt.Errorf("a claim code never holds %q; compare it with the node's console", r)
		}
	}
	raw, err := codeEncoding.DecodeString(string(digits))
	if err != nil || len(digits) != codeLength {
		return ClaimCode{}, fmt.Errorf("a claim code has %d letters and digits, and this one has %d; compare it with the node's console", codeLength, len(digits))
	}
	return ClaimCode(raw), nil
}

// String writes the code in six groups of four.
func (c ClaimCode) String() string {
	var groups []string
	for group := range slices.Chunk([]byte(codeEncoding.EncodeToString(c[:])), groupLength) {
		groups = append(groups, string(group))
	}
	return strings.Join(groups, "-")
}

// MarshalText implements encoding.TextMarshaler.
func (c ClaimCode) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *ClaimCode) UnmarshalText(text []byte) (err error) {
	*c, err = ParseClaimCode(string(text))
	return err
}

// key differs by side, so that neither side's proof can be played back as the other's.
func (c ClaimCode) key(side Kind) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(derive(c[:], "first contact", string(side)))
}

// BlankCertificate is what a blank node serves.
func BlankCertificate(code ClaimCode) (tls.Certificate, error) {
	return selfSigned(code.key(KindBlank), Subject{Kind: KindBlank})
}

// ClaimantCertificate is what a client shows to a blank node.
func ClaimantCertificate(code ClaimCode) (tls.Certificate, error) {
	return selfSigned(code.key(KindClaimant), Subject{Kind: KindClaimant})
}

// IsClaimant reports whether the client that completed a handshake with cert knows the code.
func IsClaimant(code ClaimCode, cert *x509.Certificate) bool {
	return cert != nil && publicHalf(code.key(KindClaimant)).Equal(cert.PublicKey)
}

// IsBlank reports whether the server that completed a handshake with cert knows the code.
func IsBlank(code ClaimCode, cert *x509.Certificate) bool {
	return cert != nil && publicHalf(code.key(KindBlank)).Equal(cert.PublicKey)
}
