package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const kmsgPath = "/dev/kmsg"

// streamKernel reads the kernel's own ring, which is bounded and needs no copy.
func streamKernel(ctx context.Context, follow bool, tail int, w io.Writer) error {
	var stat unix.Stat_t
	if err := unix.Stat(kmsgPath, &stat); err != nil || stat.Rdev != unix.Mkdev(1, 11) {
		_, err := io.WriteString(w, "This node shares its host's kernel, and has no kernel log of its own.\n")
		return err
	}
	file, err := os.OpenFile(kmsgPath, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = file.Close() })
	conn, err := file.SyscallConn()
	for block := false; err == nil && (follow || !block); block = true {
		var lines []string
		if lines, err = readKernel(conn, block); !block && tail > 0 {
			lines = lines[max(0, len(lines)-tail):]
		}
		for i := 0; i < len(lines) && err == nil; i++ {
			_, err = io.WriteString(w, lines[i])
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// readKernel returns the unread lines. With block, it waits until there is one.
func readKernel(conn syscall.RawConn, block bool) (lines []string, err error) {
	buf := make([]byte, 8<<10)
	closed := conn.Read(func(fd uintptr) bool {
		for {
			n, readErr := unix.Read(int(fd), buf)
			switch {
			case readErr == nil:
				lines = append(lines, kernelLine(string(buf[:n])))
			case errors.Is(readErr, unix.EAGAIN):
				return !block || len(lines) > 0
			case errors.Is(readErr, unix.EPIPE): // The ring overtook us, and the next read goes on.
			default:
				err = readErr
				return true
			}
		}
	})
	return lines, errors.Join(err, closed)
}

// kernelLine turns "priority,sequence,microseconds,flags;text" into dmesg's form.
func kernelLine(record string) string {
	record, _, _ = strings.Cut(record, "\n")
	header, text, _ := strings.Cut(record, ";")
	if fields := strings.Split(header, ","); len(fields) >= 3 {
		if micros, err := strconv.ParseUint(fields[2], 10, 64); err == nil {
			return fmt.Sprintf("[%5d.%06d] %s\n", micros/1e6, micros%1e6, text)
		}
	}
	return record + "\n"
}
