package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson-os/keelson/internal/atomicfile"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
)

const (
	formatVersion = 1
	// fileSize bounds each of a share's two files.
	fileSize = 512 << 10
	// maxText bounds what a caller can put in one field.
	maxText = 1 << 10
	// Refusals cost the caller nothing, and the node a write to its disk.
	refusalBurst, refusalInterval = 200, 10 * time.Second
)

// Log is safe for concurrent use. It is divided into shares, each of which drops
// only its own oldest records, so that no role can push out those of another.
type Log struct {
	// Dir returns the folder of the files, or "" while the node has none.
	Dir func() string

	mu       sync.Mutex
	refusals map[string]*throttle
}

type throttle struct {
	*rate.Limiter
	omitted uint32
}

// line is the stored form of a record.
type line struct {
	Version int                   `json:"version"`
	Record  *accessv1.AuditRecord `json:"record"`
}

// Add returns once the record is on disk. If it cannot be stored, the call goes
// on, since it may be the one that mends the disk, and machined's log has it.
func (l *Log) Add(share string, r *accessv1.AuditRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.GetResult() == accessv1.AuditResult_AUDIT_RESULT_REFUSED && !l.admit(share, r) {
		return
	}
	r.Detail, r.Command, r.Reason = bounded(r.GetDetail()), bounded(r.GetCommand()), bounded(r.GetReason())
	// Readers get this log, and an admin may have typed a secret into a command, which an error may quote.
	result := strings.ToLower(strings.TrimPrefix(r.GetResult().String(), "AUDIT_RESULT_"))
	slog.Info("audit", "person", cmp.Or(r.GetPerson(), r.GetKey()), "role", r.GetRole(), "from", r.GetAddress(),
		"call", r.GetCall(), "detail", r.GetDetail(), "result", strings.Replace(result, "unspecified", "begun", 1))
	if dir := l.Dir(); dir != "" {
		if err := store(filepath.Join(dir, "audit-"+share+".log"), r); err != nil {
			slog.Error("could not store an audit record", "error", err)
		}
	}
}

func (l *Log) admit(share string, r *accessv1.AuditRecord) bool {
	if l.refusals == nil {
		l.refusals = map[string]*throttle{}
	}
	t := l.refusals[share]
	if t == nil {
		t = &throttle{Limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
		l.refusals[share] = t
	}
	if !t.Allow() {
		t.omitted++
		return false
	}
	r.Omitted, t.omitted = t.omitted, 0
	return true
}

func bounded(text string) string {
	if len(text) > maxText {
		text = text[:maxText-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

// store keeps no file open, which would hold up the unmounting of STATE.
func store(path string, r *accessv1.AuditRecord) error {
	data, err := json.Marshal(line{formatVersion, r})
	if err != nil {
		return err
	}
	// The line break comes first, to end a line that a power cut has left unfinished.
	data = append([]byte{'\n'}, data...)
	info, err := os.Stat(path)
	fresh := err != nil || info.Size()+int64(len(data)) > fileSize
	if err == nil && fresh {
		if err := os.Rename(path, path+".1"); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil || !fresh {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

// Read shows the records of the calls that began at or after from, in no order.
func (l *Log) Read(from time.Time, show func(*accessv1.AuditRecord) error) error {
	files, err := l.open()
	for _, file := range files {
		if err == nil {
			err = read(file, from, show)
		}
		_ = file.Close() // It was only read.
	}
	return err
}

// open gets all files at one moment, so that a slow reader misses none that is renamed, and holds up no call.
func (l *Log) open() (files []*os.File, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dir := l.Dir()
	if dir == "" {
		return nil, errors.New("the audit log is on the STATE partition, which is not mounted; see: osctl status")
	}
	names, err := fs.Glob(os.DirFS(dir), "audit-*.log*")
	for _, name := range names {
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, err
}

func read(file *os.File, from time.Time, show func(*accessv1.AuditRecord) error) error {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 2*fileSize)
	for lines.Scan() {
		var l line
		// After a power cut a file may end in half a line, or in zeros.
		err := json.Unmarshal(bytes.TrimRight(lines.Bytes(), "\x00"), &l)
		if l.Version > formatVersion {
			return fmt.Errorf("the audit log has format %d, and this release reads up to %d; upgrade the node", l.Version, formatVersion)
		}
		if err != nil || l.Record == nil || l.Record.GetTime().AsTime().Before(from) {
			continue
		}
		if err := show(l.Record); err != nil {
			return err
		}
	}
	return lines.Err()
}
