package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

const kmsgPath = "/dev/kmsg"

// ownKernel is false in namespaces, where the device is a plain file.
func ownKernel() bool {
	var stat unix.Stat_t
	return unix.Stat(kmsgPath, &stat) == nil && stat.Rdev == unix.Mkdev(1, 11)
}

func sharedKernel(w io.Writer) error {
	_, err := io.WriteString(w, "This node shares its host's kernel, and has no kernel log of its own.\n")
	return err
}

// streamKernel reads the kernel's own ring, which holds this boot whatever state DATA is in.
func streamKernel(ctx context.Context, follow bool, tail int, w io.Writer) error {
	if !ownKernel() {
		return sharedKernel(w)
	}
	return watchKernel(ctx, follow, func(records []kernelRecord) (err error) {
		if tail > 0 {
			records, tail = records[max(0, len(records)-tail):], 0
		}
		for i := 0; i < len(records) && err == nil; i++ {
			_, err = io.WriteString(w, records[i].line)
		}
		return err
	})
}

// kernelController copies the ring to a log, to have it outlast the boot and be forwarded.
func (s *Store) kernelController() graph.Controller {
	var start sync.Once
	return graph.Controller{Name: "kernel-log", Reconcile: func(ctx context.Context, _ *graph.Tx) error {
		if ownKernel() {
			start.Do(func() {
				go func() {
					if err := watchKernel(ctx, true, s.kernelCopier()); ctx.Err() == nil {
						slog.Warn("the kernel's log is no longer copied", "error", err)
					}
				}()
			})
		}
		return nil
	}}
}

// kernelCopier notes in memory how far it got, so that the next machined repeats nothing.
func (s *Store) kernelCopier() func([]kernelRecord) error {
	log, mark := s.Log(Kernel), filepath.Join(s.runDir, "kernel-next")
	noted, _ := os.ReadFile(mark) // The first machined of a boot finds none, and starts at zero.
	next, _ := strconv.ParseUint(string(noted), 10, 64)
	return func(records []kernelRecord) error {
		for _, record := range records {
			if record.sequence >= next {
				_, _ = io.WriteString(log, record.line) // With no room anywhere, the line is still in the ring.
				next = record.sequence + 1
			}
		}
		_ = os.WriteFile(mark, strconv.AppendUint(nil, next, 10), 0o600) // At worst, lines are copied twice.
		return nil
	}
}

// watchKernel hands over all that is in the ring, and with follow whatever comes later.
func watchKernel(ctx context.Context, follow bool, each func([]kernelRecord) error) error {
	file, err := os.OpenFile(kmsgPath, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = file.Close() })
	conn, err := file.SyscallConn()
	for block := false; err == nil && (follow || !block); block = true {
		var records []kernelRecord
		records, err = readKernel(conn, block)
		err = errors.Join(err, each(records))
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// readKernel returns the unread records. With block, it waits until there is one.
func readKernel(conn syscall.RawConn, block bool) (records []kernelRecord, err error) {
	buf := make([]byte, 8<<10)
	closed := conn.Read(func(fd uintptr) bool {
		for {
			n, readErr := unix.Read(int(fd), buf)
			switch {
			case readErr == nil:
				records = append(records, parseKernel(string(buf[:n])))
			case errors.Is(readErr, unix.EAGAIN):
				return !block || len(records) > 0
			case errors.Is(readErr, unix.EPIPE): // The ring overtook us, and the next read goes on.
			default:
				err = readErr
				return true
			}
		}
	})
	return records, errors.Join(err, closed)
}

type kernelRecord struct {
	sequence uint64
	// line has dmesg's form.
	line string
}

// parseKernel reads "priority,sequence,microseconds,flags;text".
func parseKernel(record string) kernelRecord {
	record, _, _ = strings.Cut(record, "\n")
	header, text, _ := strings.Cut(record, ";")
	var priority, sequence, micros uint64
	if _, err := fmt.Sscanf(header, "%d,%d,%d", &priority, &sequence, &micros); err != nil {
		return kernelRecord{line: record + "\n"}
	}
	return kernelRecord{sequence, fmt.Sprintf("[%5d.%06d] %s\n", micros/1e6, micros%1e6, text)}
}
