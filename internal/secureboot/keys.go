// Package secureboot makes what a firmware needs to trust a builder, and tells
// whether a firmware would load a program.
package secureboot

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"time"

	"filippo.io/keygen"
	"github.com/foxboron/go-uefi/pkcs7"
	"golang.org/x/crypto/cryptobyte"
)

// GUIDs, in the byte order of UEFI.
const (
	globalVendor   = "\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c"
	databaseVendor = "\xcb\xb2\x19\xd7\x3a\x3d\x96\x45\xa3\xbc\xda\xd0\x0e\x67\x65\x6f"
	x509Type       = "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a\x87\xb5\xab\x15\x5c\x2b\xf0\x72"
	pkcs7Type      = "\x9d\xd2\xaf\x4a\xdf\x68\xee\x49\x8a\xa9\x34\x7d\x37\x56\x65\xa7"
	owner          = "keelson-os-owner"

	// listHead is the size of an EFI_SIGNATURE_LIST before its entries.
	listHead = 28
	// Every firmware and every TPM takes keys of this size.
	keyBits = 2048
)

var le = binary.LittleEndian

// Key is a builder's key for firmware and TPMs.
type Key struct {
	Private     *rsa.PrivateKey
	Certificate *x509.Certificate
}

// Derive returns the same key and certificate for the same signing key, so that a
// builder has only one key to keep.
func Derive(signing ed25519.PrivateKey) (Key, error) {
	secret, err := hkdf.Key(sha256.New, signing.Seed(), nil, "keelson/v1 secure boot", sha256.Size)
	if err != nil {
		return Key{}, err
	}
	private, err := keygen.RSA(keyBits, secret)
	if err != nil {
		return Key{}, err
	}
	id, start := sha256.Sum256(private.N.Bytes()), time.Date(1970, time.January, 1, 0, 0, 0, 0, time.UTC)
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(id[:16]), SubjectKeyId: id[:20], Subject: pkix.Name{CommonName: fmt.Sprintf("Keelson builder %x", id[:4])},
		NotBefore: start, NotAfter: start.AddDate(200, 0, 0), BasicConstraintsValid: true, IsCA: true,
	}
	der, err := x509.CreateCertificate(nil, template, template, private.Public(), private)
	if err != nil {
		return Key{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return Key{private, certificate}, err
}

// Variables are those that enrolment sets.
var Variables = []string{"PK", "KEK", "db"}

// list is an EFI_SIGNATURE_LIST of the certificate alone.
func (k Key) list() []byte {
	entry := slices.Concat([]byte(owner), k.Certificate.Raw)
	sizes := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, uint32(listHead+len(entry))), 0), uint32(len(entry)))
	return slices.Concat([]byte(x509Type), sizes, entry)
}

// Enrolment returns the signed update that puts the certificate in one of Variables.
// The library's own has the time of day in it, and so differs with every build.
func (k Key) Enrolment(variable string) ([]byte, error) {
	const attributes, certificateHead, revision, guidCertificate = 0x27, 24, 0x200, 0xef1
	var name []byte
	for _, letter := range variable {
		name = le.AppendUint16(name, uint16(letter))
	}
	vendor := globalVendor
	if variable == "db" {
		vendor = databaseVendor
	}
	date := append(le.AppendUint16(nil, 2020), 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
	der, err := pkcs7.SignPKCS7(k.Private, k.Certificate, pkcs7.OIDData, slices.Concat(name, []byte(vendor), le.AppendUint32(nil, attributes), date, k.list()), pkcs7.NoAttr())
	if err != nil {
		return nil, err
	}
	_, signed, err := pkcs7.ParseContentInfo(new(cryptobyte.String(der)))
	head := le.AppendUint16(le.AppendUint16(le.AppendUint32(nil, uint32(certificateHead+len(signed))), revision), guidCertificate)
	return slices.Concat(date, head, []byte(pkcs7Type), signed, k.list()), err
}
