package upgrade

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/artifact"
)

// blockSize suits direct I/O on every disk.
const blockSize = 4096

var errMismatch = errors.New("it does not match its signed hash")

// blocks is an open slot, and the one buffer that all its I/O goes through.
type blocks struct {
	device
	buffer []byte
}

func (s *slots) openIdle() (*blocks, error) {
	dev, err := s.disk.open(otherSlot(s.slot))
	if err != nil {
		return nil, err
	}
	// A mapping is aligned, and goes back to the system at once.
	buffer, err := unix.Mmap(-1, 0, s.chunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANONYMOUS|unix.MAP_PRIVATE)
	if err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return &blocks{dev, buffer}, nil
}

func (b *blocks) close() error { return errors.Join(b.Close(), unix.Munmap(b.buffer)) }

func wholeBlocks(n int64) int64 { return (n + blockSize - 1) &^ (blockSize - 1) }

// section reads size bytes from any offset.
func (b *blocks) section(offset, size int64) io.Reader {
	return &section{blocks: b, next: offset, end: offset + size}
}

type section struct {
	blocks    *blocks
	next, end int64
	unread    []byte
}

func (s *section) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.next == s.end {
			return 0, io.EOF
		}
		start := s.next &^ (blockSize - 1)
		n := min(int64(len(s.blocks.buffer)), s.end-start)
		if _, err := s.blocks.ReadAt(s.blocks.buffer[:wholeBlocks(n)], start); errors.Is(err, io.EOF) {
			return 0, io.ErrUnexpectedEOF
		} else if err != nil {
			return 0, err
		}
		s.unread, s.next = s.blocks.buffer[s.next-start:n], start+n
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func matches(r io.Reader, blob artifact.Blob) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, r); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != blob.SHA256 {
		return errMismatch
	}
	return nil
}
