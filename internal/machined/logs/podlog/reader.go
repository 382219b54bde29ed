package podlog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// longestLine is where a line is handed over although it has not ended.
const longestLine = 256 << 10

// Line is one line of a container's output.
type Line struct {
	Time   time.Time
	Stderr bool
	Text   []byte
}

// Reader reads one run's log from file to file, and can go on when there is more.
type Reader struct {
	Name
	path string
	// older are the rotated files that are still to be read.
	older []string
	file  *os.File
	// record is the start of one that is not written in full yet.
	record []byte
	// stdout and stderr are lines whose last piece has not come.
	stdout, stderr []byte
}

// Open returns a reader at the start of the run, or with atEnd after what it holds now.
func (r Run) Open(atEnd bool) *Reader {
	reader := &Reader{Name: r.Name, path: r.Path}
	if !atEnd {
		reader.older = r.rotated()
	}
	// Opened now, the file is found again even if it is rotated while the older ones are read.
	if reader.file, _ = os.Open(r.Path); reader.file != nil && atEnd {
		_, _ = reader.file.Seek(0, io.SeekEnd) // A regular file can always seek.
	}
	return reader
}

// Close lets go of the file.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close() // It was only read.
		r.file = nil
	}
}

// Read hands over the lines that it has not yet, which each may keep.
func (r *Reader) Read(each func(Line) error) error {
	for ; len(r.older) > 0; r.older = r.older[1:] {
		if err := r.readOlder(r.older[0], each); err != nil {
			return err
		}
	}
	for {
		// Asked first, so that what was written just before a rotation is still read.
		now, err := os.Stat(r.path)
		if r.file != nil {
			if err := r.scan(unread(r.file), each); err != nil {
				return err
			}
		}
		if err != nil || r.holds(now) {
			return nil
		}
		r.Close()
		if r.file, err = os.Open(r.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		r.record = nil
	}
}

// unread ends where the file does now, so that a busy container cannot hold a reader for ever.
func unread(file *os.File) io.Reader {
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	info, err := file.Stat()
	if seekErr != nil || err != nil {
		return file
	}
	return io.LimitReader(file, info.Size()-offset)
}

// holds reports whether there is no newer file to move on to. containerd writes
// to the old one until it has opened the new, so an empty one does not count.
func (r *Reader) holds(now fs.FileInfo) bool {
	if r.file == nil || now.Size() == 0 {
		return now.Size() == 0
	}
	open, err := r.file.Stat()
	return err == nil && os.SameFile(open, now)
}

func (r *Reader) readOlder(path string, each func(Line) error) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		// It has just been compressed, or dropped.
		path += ".gz"
		file, err = os.Open(path)
	}
	if err != nil {
		return nil
	}
	defer func() { _, r.record = file.Close(), nil }()
	if !strings.HasSuffix(path, ".gz") {
		return r.scan(file, each)
	}
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil
	}
	return r.scan(plain, each)
}

// scan takes a failed read for the end, so that a file that a power cut has damaged hides no other.
func (r *Reader) scan(file io.Reader, each func(Line) error) error {
	for records := bufio.NewReader(file); ; {
		piece, err := records.ReadSlice('\n')
		r.record = append(r.record, piece...)
		if err == nil || len(r.record) > longestLine {
			record := r.record
			r.record = nil
			if line, whole := r.parse(record); whole {
				if err := each(line); err != nil {
					return err
				}
			}
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil
		}
	}
}

// parse reads "TIME STREAM TAGS TEXT", where the tag P marks a piece that is not its line's last.
func (r *Reader) parse(record []byte) (line Line, whole bool) {
	// A power cut can leave zeros where the end of the file should be.
	record = bytes.TrimSuffix(bytes.TrimLeft(record, "\x00"), []byte("\n"))
	fields := bytes.SplitN(record, []byte(" "), 4)
	if len(fields) < 4 || line.Time.UnmarshalText(fields[0]) != nil {
		return Line{Text: record}, len(record) > 0
	}
	start := &r.stdout
	if line.Stderr = string(fields[1]) == "stderr"; line.Stderr {
		start = &r.stderr
	}
	line.Text, *start = append(*start, fields[3]...), nil
	if bytes.HasPrefix(fields[2], []byte("P")) && len(line.Text) < longestLine {
		*start = line.Text
		return Line{}, false
	}
	return line, true
}
