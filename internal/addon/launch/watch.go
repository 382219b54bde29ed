package launch

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// retry follows a failure to set the watch.
const retry = 10 * time.Second

// watch makes the folder, and calls changed after a file was renamed into it.
func watch(ctx context.Context, dir string, changed func()) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_MOVED_TO); err != nil {
		_ = events.Close()
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	context.AfterFunc(ctx, func() { _ = events.Close() })
	go func() {
		for buffer := make([]byte, 1024); ; changed() {
			if _, err := events.Read(buffer); err != nil {
				return
			}
		}
	}()
	return nil
}
