package logs

import (
	"path/filepath"
	"sync"
	"time"
)

const (
	// The limits are for one file, and a log has two in each place.
	memoryLimit = 512 << 10
	diskLimit   = 4 << 20
	// diskRetry is how long a log stays in memory after DATA refused a write.
	diskRetry = 30 * time.Second
)

// Log is the output of one program.
type Log struct {
	name string

	mu     sync.Mutex
	memory rotated
	// disk is nil while DATA is not mounted.
	disk *rotated
	// refused is when disk last failed, and zero once memory is empty again.
	refused   time.Time
	followers map[*follower]struct{}
	// tap is nil unless someone listens.
	tap *lineSplitter
	// written counts the bytes that came through this machined.
	written int64
}

// Write appends to the log.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.followers {
		f.add(p)
	}
	if l.written += int64(len(p)); l.tap != nil {
		_, _ = l.tap.Write(p) // It cannot fail.
	}
	if !l.refused.IsZero() && time.Since(l.refused) > diskRetry {
		l.flush()
	}
	stored := 0
	if l.disk != nil && l.refused.IsZero() {
		var err error
		if stored, err = l.disk.write(p); err == nil {
			return stored, nil
		}
		l.refused = time.Now()
	}
	n, err := l.memory.write(p[stored:])
	return stored + n, err
}

func (l *Log) flush() {
	l.refused = time.Time{}
	if l.disk != nil && l.memory.moveTo(l.disk) != nil {
		l.refused = time.Now()
	}
}

// keepIn moves the log to dir or, if dir is empty, leaves the disk alone from now on.
func (l *Log) keepIn(dir string) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disk != nil {
		err, l.disk = l.disk.close(), nil
	}
	if dir != "" {
		l.disk = &rotated{path: filepath.Join(dir, l.name+".log"), limit: diskLimit}
	}
	l.flush()
	return err
}
