// Package nlwatch wakes a controller when the kernel announces a change. It
// passes on no content: the controller looks for itself, so a lost message
// loses nothing.
package nlwatch

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"
)

// Watch calls wake, until ctx ends, for each message to the netlink groups that
// matters, and whenever some were lost. A nil matters takes all.
func Watch(ctx context.Context, protocol int, groups uint32, matters func(message []byte) bool, wake func()) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return errors.Join(os.NewSyscallError("bind", err), socket.Close())
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go func() {
		buf := make([]byte, 8<<10)
		for {
			n, err := socket.Read(buf)
			switch {
			case ctx.Err() != nil:
				return
			case errors.Is(err, unix.ENOBUFS), err == nil && (matters == nil || matters(buf[:n])):
				wake()
			case err != nil:
				slog.Error("no longer told of changes by the kernel", "error", err)
				return
			}
		}
	}()
	return nil
}

// Devices is Watch for the kernel's events about devices.
func Devices(ctx context.Context, matters func(uevent []byte) bool, wake func()) error {
	const kernelGroup = 1
	return Watch(ctx, unix.NETLINK_KOBJECT_UEVENT, kernelGroup, matters, wake)
}
