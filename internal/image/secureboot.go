package image

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/internal/secureboot"
)

// signProgram writes a copy of an EFI program that Secure Boot takes. The library
// would put the time of day in the signature.
func signProgram(key secureboot.Key, from, to string) error {
	return withKeyFiles(key, to, func(certificate, keyFile string) error {
		if err := os.RemoveAll(to); err != nil {
			return err
		}
		return commands([]string{"osslsigncode", "sign", "-h", "sha256", "-time", toolEpoch, "-certs", certificate, "-key", keyFile, "-in", from, "-out", to})
	})
}

const (
	moduleSignatureMark = "~Module signature appended~\n"
	// moduleSignatureKind says PKCS #7. It follows the signature, and the signature's length follows it.
	moduleSignatureKind = "\x00\x00\x02\x00\x00\x00\x00\x00"
)

// signModule replaces a module's signature, if any, with the builder's. Debian's
// kernel takes that under lockdown, as it trusts the firmware's keys.
func signModule(key secureboot.Key, module []byte, dir string) (signed []byte, err error) {
	if body, ok := bytes.CutSuffix(module, []byte(moduleSignatureMark)); ok && len(body) >= len(moduleSignatureKind)+4 {
		length := int(binary.BigEndian.Uint32(body[len(body)-4:]))
		module = body[:max(0, len(body)-4-len(moduleSignatureKind)-length)]
	}
	err = withKeyFiles(key, filepath.Join(dir, "module"), func(certificate, keyFile string) error {
		// The kernel refuses attributes, among which the time would be.
		signature, err := command(module, "openssl", "cms", "-sign", "-binary", "-noattr", "-nocerts", "-md", "sha256", "-outform", "DER",
			"-signer", certificate, "-inkey", keyFile)
		trailer := binary.BigEndian.AppendUint32([]byte(moduleSignatureKind), uint32(len(signature)))
		signed = slices.Concat(module, signature, trailer, []byte(moduleSignatureMark))
		return err
	})
	return signed, err
}

// withKeyFiles has the private key on disk for only as long as a tool needs it.
func withKeyFiles(key secureboot.Key, prefix string, use func(certificate, keyFile string) error) error {
	private, err := x509.MarshalPKCS8PrivateKey(key.Private)
	if err != nil {
		return err
	}
	certificate, keyFile := prefix+".crt", prefix+".key"
	err = errors.Join(os.WriteFile(certificate, key.Certificate.Raw, 0o600), os.WriteFile(keyFile, private, 0o600))
	if err == nil {
		err = use(certificate, keyFile)
	}
	return errors.Join(err, os.RemoveAll(keyFile))
}

// signedLoader returns the path of the boot loader, which it puts in dir.
func signedLoader(dir string, key secureboot.Key, packages debian) (string, error) {
	loader, err := packages.find("/usr/lib/systemd/boot/efi/systemd-bootx64.efi")
	if err != nil {
		return "", err
	}
	signed := filepath.Join(dir, "loader.efi")
	return signed, signProgram(key, loader, signed)
}

// addEnrolment has the loader offer the key to a firmware that is in setup mode.
func addEnrolment(t tree, key secureboot.Key) error {
	// For those who add it to the firmware's own keys, in its setup.
	t.file("keelson.cer", key.Certificate.Raw)
	for _, variable := range secureboot.Variables {
		update, err := key.Enrolment(variable)
		if err != nil {
			return err
		}
		t.file("loader/keys/auto/"+variable+".auth", update)
	}
	return nil
}
