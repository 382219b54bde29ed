//go:build unix

package provision

import (
	"errors"
	"os"
	"syscall"
)

// CheckSystem reports why this operating system can have no local clusters.
func CheckSystem() error { return nil }

// Lock waits until no other process holds the lock of that name, among the machines' files.
func (d Dir) Lock(name string) (unlock func() error, err error) {
	f, err := os.OpenFile(d.Machines(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f.Close, nil
}
