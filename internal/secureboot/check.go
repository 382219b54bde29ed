package secureboot

import (
	"crypto/x509"
	"errors"
	"io"
	"slices"

	"github.com/foxboron/go-uefi/authenticode"
)

// ErrNotEnrolled means that the firmware would refuse a program.
var ErrNotEnrolled = errors.New("no key in the firmware's Secure Boot database has signed it")

// Check takes the content of the variable db. It does not look for revocations.
func Check(program io.ReaderAt, db []byte) error {
	parsed, err := authenticode.Parse(program)
	if err != nil {
		return err
	}
	for _, certificate := range certificates(db) {
		if signed, _ := parsed.Verify(certificate); signed { // Each other key gives an error.
			return nil
		}
	}
	return ErrNotEnrolled
}

// certificates passes over what it cannot read. The library's reader ends the process.
func certificates(db []byte) (found []*x509.Certificate) {
	for len(db) >= listHead {
		size, skipped, entrySize := int(le.Uint32(db[16:])), listHead+int(le.Uint32(db[20:])), int(le.Uint32(db[24:]))
		if size < skipped || size > len(db) || entrySize <= len(owner) {
			break
		}
		for entry := range slices.Chunk(db[skipped:size], entrySize) {
			if certificate, err := x509.ParseCertificate(entry[min(len(owner), len(entry)):]); err == nil && string(db[:16]) == x509Type {
				found = append(found, certificate)
			}
		}
		db = db[size:]
	}
	return found
}
