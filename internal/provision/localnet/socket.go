package localnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

// maxSocketPath is below the size of sun_path on every system.
const maxSocketPath = 100

// DialSocket connects to the Unix socket at path, however long the path is.
func DialSocket(ctx context.Context, path string) (net.Conn, error) {
	short, release, err := shorten(path)
	if err != nil {
		return nil, err
	}
	defer release()
	return new(net.Dialer).DialContext(ctx, "unix", short)
}

// ListenSocket replaces the Unix socket at path, however long the path is.
func ListenSocket(path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	short, release, err := shorten(path)
	if err != nil {
		return nil, err
	}
	defer release()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
	if err != nil {
		return nil, err
	}
	// By then the short name may mean another file.
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// shorten gives path another name, which holds until release is called.
func shorten(path string) (short string, release func(), err error) {
	if len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	parent, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	if runtime.GOOS == "linux" {
		dir, err := os.Open(parent)
		if err != nil {
			return "", nil, err
		}
		return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)), func() { _ = dir.Close() }, nil
	}
	tmp, err := os.MkdirTemp("/tmp", "osctl")
	if err != nil {
		return "", nil, err
	}
	if err := os.Symlink(parent, filepath.Join(tmp, "d")); err != nil {
		return "", nil, errors.Join(err, os.Remove(tmp))
	}
	return filepath.Join(tmp, "d", filepath.Base(path)), func() { _ = os.RemoveAll(tmp) }, nil
}
