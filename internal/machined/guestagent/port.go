package guestagent

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const portName = "org.qemu.guest_agent.0"

// findPort returns the name of the port's device, or "".
func findPort(sysfs string) string {
	files, _ := filepath.Glob(filepath.Join(sysfs, "class/virtio-ports/*/name")) // The pattern is well formed.
	for _, file := range files {
		if name, err := os.ReadFile(file); err == nil && strings.TrimSpace(string(name)) == portName {
			return filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}

func openPort(device string) (*os.File, error) {
	return os.OpenFile(filepath.Join("/dev", device), os.O_RDWR|unix.O_NONBLOCK, 0)
}

// session is the time on a port of one client. While there is none, a read ends
// at once with nothing, so a plain file would have the agent spin or poll.
type session struct {
	*os.File
	begun bool
}

// Read waits for a client, and returns io.EOF once that one has gone.
func (s *session) Read(p []byte) (n int, err error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return 0, err
	}
	// On false, Go waits for the port's next change, not for it to be readable.
	if closed := raw.Read(func(fd uintptr) bool {
		n, err = unix.Read(int(fd), p)
		return !errors.Is(err, unix.EAGAIN) && (n != 0 || s.begun)
	}); closed != nil {
		return 0, closed
	}
	if err != nil {
		return 0, err
	} else if n == 0 {
		return 0, io.EOF
	}
	s.begun = true
	return n, nil
}
