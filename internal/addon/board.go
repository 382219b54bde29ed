package addon

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/internal/addon/handover"
	"github.com/keelson-os/keelson/internal/atomicfile"
)

// board keeps the report that machined reads.
type board struct {
	file string

	mu      sync.Mutex
	report  handover.Report
	notices map[string][]string
}

func newBoard(file, settings string) *board {
	b := &board{file: file, report: handover.Report{Settings: settings}, notices: map[string][]string{}}
	b.write()
	return b
}

// post replaces the notices of one author.
func (b *board) post(author string, notices ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Equal(b.notices[author], notices) {
		return
	}
	for _, notice := range notices {
		slog.Warn(notice)
	}
	b.notices[author], b.report.Notices = slices.Clone(notices), nil
	for _, author := range slices.Sorted(maps.Keys(b.notices)) {
		b.report.Notices = append(b.report.Notices, b.notices[author]...)
	}
	b.write()
}

func (b *board) idle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.report.Idle = true
	b.write()
}

func (b *board) write() {
	data, err := json.Marshal(b.report)
	if err == nil {
		err = atomicfile.Write(b.file, data, 0o644)
	}
	if err != nil {
		slog.Error("cannot report to machined", "error", err)
	}
}
