package secrets

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/armor"
)

// ErrNotRecipient means that the file is whole, but was not encrypted to this key.
var ErrNotRecipient = errors.New("not encrypted to this key")

var errDamaged = errors.New("the file is damaged; restore it from version control")

// Seal encrypts the secrets to the given public keys, in OpenSSH's one-line
// form. The result is armored, so that it survives tools made for text.
func (s *Secrets) Seal(admins []string) ([]byte, error) {
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return encrypt(append(plain, '\n'), admins)
}

// Reseal encrypts a file that key opens to the given public keys alone. The
// content stays byte for byte, with any field that a later osctl has added.
func Reseal(sealed []byte, key ed25519.PrivateKey, admins []string) ([]byte, error) {
	plain, err := decrypt(sealed, key)
	if err != nil {
		return nil, err
	}
	return encrypt(plain, admins)
}

func parseRecipient(key string) (age.Recipient, error) {
	recipient, err := agessh.ParseRecipient(key)
	if err != nil {
		return nil, fmt.Errorf("cannot encrypt to %q: %w", key, err)
	}
	return recipient, nil
}

func encrypt(content []byte, admins []string) ([]byte, error) {
	recipients := make([]age.Recipient, len(admins))
	for i, key := range admins {
		recipient, err := parseRecipient(key)
		if err != nil {
			return nil, err
		}
		recipients[i] = recipient
	}
	var sealed bytes.Buffer
	armored := armor.NewWriter(&sealed)
	plain, err := age.Encrypt(armored, recipients...)
	if err != nil {
		return nil, err
	}
	_, err = plain.Write(content)
	if err := errors.Join(err, plain.Close(), armored.Close()); err != nil {
		return nil, err
	}
	return sealed.Bytes(), nil
}

// Open decrypts what Seal wrote.
func Open(sealed []byte, key ed25519.PrivateKey) (*Secrets, error) {
	plain, err := decrypt(sealed, key)
	if err != nil {
		return nil, err
	}
	// The version is read alone, as a later format need not fit this struct.
	var header struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(plain, &header) == nil && header.Version > FormatVersion {
		return nil, fmt.Errorf("the file has format %d, and this osctl reads up to %d; use a newer osctl", header.Version, FormatVersion)
	}
	var s Secrets
	if json.Unmarshal(plain, &s) != nil || s.Version < 1 || !s.complete() {
		return nil, errDamaged
	}
	return &s, nil
}

func decrypt(sealed []byte, key ed25519.PrivateKey) ([]byte, error) {
	identity, err := agessh.NewEd25519Identity(key)
	if err != nil {
		return nil, err
	}
	reader, err := age.Decrypt(unarmored(sealed), identity)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, ErrNotRecipient
	}
	if err != nil {
		return nil, errDamaged
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		return nil, errDamaged
	}
	return plain, nil
}

// Unarmor returns the bytes of a sealed file that are the same whatever its line ends.
func Unarmor(sealed []byte) ([]byte, error) {
	binary, err := io.ReadAll(unarmored(sealed))
	if err != nil {
		return nil, errDamaged
	}
	return binary, nil
}

// Armor is the reverse of Unarmor.
func Armor(binary []byte) []byte {
	var text bytes.Buffer
	armored := armor.NewWriter(&text)
	_, _ = armored.Write(binary) // A buffer takes everything.
	_ = armored.Close()
	return text.Bytes()
}

func unarmored(sealed []byte) io.Reader {
	// The age tool writes no armor unless asked, and people may re-encrypt the file with it.
	if bytes.HasPrefix(bytes.TrimSpace(sealed), []byte(armor.Header)) {
		return armor.NewReader(bytes.NewReader(sealed))
	}
	return bytes.NewReader(sealed)
}
