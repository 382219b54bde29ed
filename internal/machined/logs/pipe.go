package logs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeSize is what a service can write while machined is away, before it blocks.
const pipeSize = 1 << 20

// Pipe copies from a FIFO to a log.
type Pipe struct {
	// Path is the FIFO.
	Path string
	// Log is where its content goes.
	Log *Log

	conn syscall.RawConn
	mu   sync.Mutex
	buf  [16 << 10]byte
}

// Pipe makes the named log's FIFO if need be, and copies from it until ctx ends.
func (s *Store) Pipe(ctx context.Context, name string) (*Pipe, error) {
	p := &Pipe{Path: filepath.Join(s.runDir, name+".fifo"), Log: s.Log(name)}
	if err := os.MkdirAll(s.runDir, 0o700); err != nil {
		return nil, err
	}
	if err := unix.Mkfifo(p.Path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &fs.PathError{Op: "mkfifo", Path: p.Path, Err: err}
	}
	file, err := os.OpenFile(p.Path, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if p.conn, err = file.SyscallConn(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	context.AfterFunc(ctx, func() { _ = file.Close() })
	go func() {
		// This ends with an error, once the file is closed.
		_ = p.conn.Read(func(fd uintptr) bool {
			for more := true; more && ctx.Err() == nil; {
				more = p.copy(fd)
			}
			return false
		})
	}()
	return p, nil
}

// Writer returns a file for a process's output. It is open for reading too, so
// that the process gets no SIGPIPE, and loses nothing, while machined is away.
func (p *Pipe) Writer() (*os.File, error) {
	// os.OpenFile would make it non-blocking, which programs do not expect of their output.
	fd, err := unix.Open(p.Path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: p.Path, Err: err}
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, pipeSize) // The default size works too.
	return os.NewFile(uintptr(fd), p.Path), nil
}

// Drain returns once all that was written before the call is in the log.
func (p *Pipe) Drain() error {
	return p.conn.Control(func(fd uintptr) {
		for range pipeSize/len(p.buf) + 1 {
			if !p.copy(fd) {
				return
			}
		}
	})
}

// copy moves one piece, and reports whether there was one.
func (p *Pipe) copy(fd uintptr) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	n, _ := unix.Read(int(fd), p.buf[:]) // An empty FIFO is the only failure.
	if n <= 0 {
		return false
	}
	_, _ = p.Log.Write(p.buf[:n]) // With no room anywhere, losing output beats blocking the service.
	return true
}
