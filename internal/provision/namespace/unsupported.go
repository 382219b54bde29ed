//go:build !linux

package namespace

import (
	"errors"

	"github.com/keelson-os/keelson/internal/provision"
)

var errNotLinux = errors.New("the namespace provider needs Linux; use --provider qemu")

// Check reports that this system has no namespaces.
func Check(string) error { return errNotLinux }

// New reports that this system has no namespaces.
func New(provision.Dir, *provision.State) (provision.Provider, error) { return nil, errNotLinux }

// Enter reports that this system has no namespaces.
func Enter() error { return errNotLinux }

// Clean has nothing to remove on this system.
func Clean(provision.Dir) error { return nil }
