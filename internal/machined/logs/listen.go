package logs

import (
	"bytes"
	"errors"
	"io"
)

const (
	// longestLine is where a listener gets a line that has not ended yet.
	longestLine = 256 << 10
	// replayLimit is how much of each log a listener that came late can be given.
	replayLimit = 128 << 10
)

// Listener is told each line, without its newline. It must not block, log, or keep the line.
type Listener func(log string, line []byte)

// Listen replaces the store's listener, and nil removes it. With replay, it is
// first told the end of what was written since this machined started.
func (s *Store) Listen(listener Listener, replay bool) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = listener
	for _, l := range s.logs {
		l.mu.Lock()
		if l.tap = listener.tap(l.name); replay && l.tap != nil {
			err = errors.Join(err, l.replay())
		}
		l.mu.Unlock()
	}
	return err
}

func (l *Log) replay() error {
	all, err := l.snapshot(nil)
	skip := -min(l.written, replayLimit)
	l.tap.midLine = l.written > replayLimit
	for _, s := range all {
		skip += s.size
	}
	for _, s := range all {
		if offset := max(skip, 0); err == nil && offset < s.size {
			_, err = io.Copy(l.tap, io.NewSectionReader(s.file, offset, s.size-offset))
		}
		skip -= s.size
	}
	return errors.Join(err, all.close())
}

func (listener Listener) tap(log string) *lineSplitter {
	if listener == nil {
		return nil
	}
	return &lineSplitter{each: func(line []byte) { listener(log, line) }}
}

type lineSplitter struct {
	each func(line []byte)
	rest []byte
	// midLine drops what comes before the first newline.
	midLine bool
}

func (s *lineSplitter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		line, whole := bytes.CutSuffix(piece, []byte("\n"))
		if len(s.rest) > 0 || !whole {
			line = append(s.rest, line...)
		}
		if s.rest = nil; !whole && len(line) < longestLine {
			s.rest = line
			continue
		}
		if !s.midLine && len(line) > 0 {
			s.each(line)
		}
		s.midLine = false
	}
	return len(p), nil
}
