package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// followLimit is how far a follower may fall behind before it misses output.
const followLimit = 1 << 20

// ErrUnknown is the error for a name that has no log.
var ErrUnknown = errors.New("no such log")

// Stream writes one of the node's logs to w: the last tail lines, or all if tail
// is not positive. With follow it goes on until ctx ends. The log of a service
// reaches back into earlier boots, and the kernel's does not.
func Stream(ctx context.Context, name string, follow bool, tail int, w io.Writer) error {
	return Node.Stream(ctx, name, follow, tail, w)
}

// Stream is the package's Stream for this store.
func (s *Store) Stream(ctx context.Context, name string, follow bool, tail int, w io.Writer) error {
	if names := s.names(); !slices.Contains(names, name) {
		return fmt.Errorf("%w: %q; this node has %s", ErrUnknown, name, strings.Join(names, ", "))
	}
	if name == Kernel {
		return streamKernel(ctx, follow, tail, w)
	}
	var earlier []string
	for _, dir := range s.past() {
		earlier = append(earlier, filesOf(dir, name)...)
	}
	return s.Log(name).stream(ctx, earlier, follow, tail, w)
}

// Stream is the package's Stream for this boot's part of one log.
func (l *Log) Stream(ctx context.Context, follow bool, tail int, w io.Writer) error {
	return l.stream(ctx, nil, follow, tail, w)
}

func (l *Log) stream(ctx context.Context, earlier []string, follow bool, tail int, w io.Writer) error {
	f := &follower{ready: make(chan struct{}, 1)}
	// One hold of the lock for both, so that no line is missed or repeated.
	l.mu.Lock()
	past, err := l.snapshot(earlier)
	if follow {
		l.followers[f] = struct{}{}
	}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.followers, f)
	}()
	if err == nil {
		err = past.writeTail(w, tail)
	}
	err = errors.Join(err, past.close())
	for follow && err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.ready:
		}
		l.mu.Lock()
		data := f.take()
		l.mu.Unlock()
		if len(data) > 0 {
			_, err = w.Write(data)
		}
	}
	return err
}

// follower is guarded by its log's lock.
type follower struct {
	pending []byte
	missed  int
	ready   chan struct{}
}

func (f *follower) add(p []byte) {
	if f.missed > 0 || len(f.pending)+len(p) > followLimit {
		f.missed += len(p)
	} else {
		f.pending = append(f.pending, p...)
	}
	select {
	case f.ready <- struct{}{}:
	default:
	}
}

func (f *follower) take() []byte {
	data := f.pending
	if f.missed > 0 {
		data = fmt.Appendf(data, "\n[%d bytes left out: the reader was too slow]\n", f.missed)
	}
	f.pending, f.missed = nil, 0
	return data
}

// segment is a file as long as it was at one moment. Being open, it outlives rotation.
type segment struct {
	file segmentFile
	size int64
}

// segments are a log's files, oldest first.
type segments []segment

func (l *Log) snapshot(earlier []string) (segments, error) {
	if l.disk != nil {
		earlier = append(earlier, l.disk.paths()...)
	}
	// A damaged DATA must not hide what is in memory, which may say why.
	return openSegments(append(earlier, l.memory.paths()...), earlier)
}

// openSegments passes over the files that do not exist, and the optional ones that cannot be opened.
func openSegments(paths, optional []string) (segments, error) {
	var all segments
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) || err != nil && slices.Contains(optional, path) {
			continue
		} else if err != nil {
			return all, err
		}
		size, err := file.Seek(0, io.SeekEnd)
		if all = append(all, segment{file, size}); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (s segments) close() error {
	var errs []error
	for _, seg := range s {
		errs = append(errs, seg.file.Close())
	}
	return errors.Join(errs...)
}

func (s segments) writeTail(w io.Writer, lines int) error {
	first, offset, err := s.findTail(lines)
	for i := first; i < len(s) && err == nil; i++ {
		_, err = io.Copy(w, io.NewSectionReader(s[i].file, offset, s[i].size-offset))
		offset = 0
	}
	return err
}

// findTail returns where the last lines begin.
func (s segments) findTail(lines int) (index int, offset int64, err error) {
	if lines <= 0 {
		return 0, 0, nil
	}
	buf := make([]byte, 32<<10)
	last := true
	for index = len(s) - 1; index >= 0; index-- {
		for end := s[index].size; end > 0; end = offset {
			offset = max(0, end-int64(len(buf)))
			piece := buf[:end-offset]
			if _, err := s[index].file.ReadAt(piece, offset); err != nil {
				return 0, 0, err
			}
			for i, b := range slices.Backward(piece) {
				if b == '\n' && !last {
					if lines--; lines == 0 {
						return index, offset + int64(i) + 1, nil
					}
				}
				last = false
			}
		}
	}
	return 0, 0, nil
}
