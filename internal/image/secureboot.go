package image

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/secureboot"
)

// signProgram writes a copy of an EFI program that Secure Boot takes. The library
// would put the time of day in the signature.
func signProgram(key secureboot.Key, from, to string) error {
	private, err := x509.MarshalPKCS8PrivateKey(key.Private)
	if err != nil {
		return err
	}
	certificate, keyFile := to+".crt", to+".key"
	err = errors.Join(os.WriteFile(certificate, key.Certificate.Raw, 0o600), os.WriteFile(keyFile, private, 0o600), os.RemoveAll(to))
	if err == nil {
		err = commands([]string{"osslsigncode", "sign", "-h", "sha256", "-time", toolEpoch, "-certs", certificate, "-key", keyFile, "-in", from, "-out", to})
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
