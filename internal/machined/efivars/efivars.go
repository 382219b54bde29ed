// Package efivars reads and writes the firmware's variables.
package efivars

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// Machine has this machine's.
	Machine Dir = "/sys/firmware/efi/efivars"
	// Global ends the names of those that the UEFI specification defines.
	Global = "-8be4df61-93ca-11d2-aa0d-00e098032b8c"

	// A variable's file starts with its attributes: it lasts, and shows both before and after boot.
	attributes = "\x07\x00\x00\x00"
)

// Dir is a folder of variables.
type Dir string

// Get returns nothing for a variable that is missing or cannot be read.
func (d Dir) Get(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(string(d), name))
	return data[min(len(attributes), len(data)):]
}

// Set spares the firmware's flash a write that changes nothing.
func (d Dir) Set(name string, value []byte) error {
	if bytes.Equal(d.Get(name), value) {
		return nil
	}
	d.unlock(name)
	return os.WriteFile(filepath.Join(string(d), name), append([]byte(attributes), value...), 0o600)
}

// Remove succeeds if there is no such variable.
func (d Dir) Remove(name string) error {
	d.unlock(name)
	if err := os.Remove(filepath.Join(string(d), name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// unlock drops the immutable flag that the kernel gives variables it does not know.
// If that fails, so does the change that follows.
func (d Dir) unlock(name string) {
	if file, err := os.Open(filepath.Join(string(d), name)); err == nil {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, 0)
		_ = file.Close()
	}
}

// SecureBoot reports whether the firmware loads only what is signed.
func (d Dir) SecureBoot() bool { return bytes.Equal(d.Get("SecureBoot"+Global), []byte{1}) }

// Database returns the keys that it trusts.
func (d Dir) Database() []byte { return d.Get("db-d719b2cb-3d3a-4596-a3bc-dad00e67656f") }
