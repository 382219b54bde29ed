package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// ParsePublicKey reads an Ed25519 key in OpenSSH's one-line form, with or without a comment.
func ParsePublicKey(text string) (ed25519.PublicKey, error) { return config.ParsePublicKey(text) }

// SameKey reports whether two texts hold one public key, whatever comments follow
// it. A text that holds none is the same as no other.
func SameKey(a, b string) bool {
	first, errFirst := ParsePublicKey(a)
	second, errSecond := ParsePublicKey(b)
	return errFirst == nil && errSecond == nil && first.Equal(second)
}

// ListsKey reports whether key is among the keys, by SameKey.
func ListsKey(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(listed string) bool { return SameKey(listed, key) })
}

// FormatPublicKey writes OpenSSH's one-line form, with no comment and no
// newline. It returns "" for a key of the wrong length.
func FormatPublicKey(key ed25519.PublicKey) string {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

// Fingerprint names a key as `ssh-keygen -l` does. It returns "" for a key of the wrong length.
func Fingerprint(key ed25519.PublicKey) string {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return ""
	}
	return ssh.FingerprintSHA256(public)
}

// ParsePrivateKey reads an Ed25519 key in OpenSSH's or PKCS #8 PEM form.
func ParsePrivateKey(data []byte) (ed25519.PrivateKey, error) {
	// Editors add a byte order mark, and pasting adds blank space.
	parsed, err := ssh.ParseRawPrivateKey(bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, errors.New(`the key has a passphrase, which is not supported; remove it from a copy with: ssh-keygen -p -N "" -f COPY`)
	}
	if err != nil {
		return nil, errors.New(`this is not a private key; expected the whole text from "-----BEGIN OPENSSH PRIVATE KEY-----" to its END line`)
	}
	switch key := parsed.(type) {
	case *ed25519.PrivateKey:
		// The file's copy of the public half is not checked, and signing with a wrong one leaks the key.
		return ed25519.NewKeyFromSeed(key.Seed()), nil
	case ed25519.PrivateKey:
		return key, nil
	}
	return nil, errors.New("only Ed25519 keys are supported; make one with: ssh-keygen -t ed25519")
}

// MarshalPrivateKey writes OpenSSH's PEM form, which age also takes as an identity.
func MarshalPrivateKey(key ed25519.PrivateKey) ([]byte, error) {
	if len(key) != ed25519.PrivateKeySize {
		return nil, errKeySize
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, fmt.Errorf("encode the private key: %w", err)
	}
	return pem.EncodeToMemory(block), nil
}

var errKeySize = errors.New("the private key is missing or is not an Ed25519 key")

// derive gives 32 bytes that belong to one purpose. The labels are quoted, so
// that no two lists of them run together into the same text.
func derive(secret []byte, labels ...string) []byte {
	info := "keelson/v1"
	for _, label := range labels {
		info += fmt.Sprintf(" %+q", label)
	}
	out, err := hkdf.Key(sha256.New, secret, nil, info, ed25519.SeedSize)
	if err != nil {
		// HKDF refuses only an output length that is out of range.
		panic(err)
	}
	return out
}

func publicHalf(key ed25519.PrivateKey) ed25519.PublicKey {
	return ed25519.PublicKey(key[ed25519.SeedSize:])
}
