package config

import (
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The history is read whole, and sent in one message.
const (
	historyRecords = 20
	historyBytes   = 2 << 20
)

// Outcome is what became of a config.
type Outcome string

// The outcomes. Tried and Staged give way to one of the others.
const (
	Applied Outcome = "applied"
	Tried   Outcome = "tried"
	Staged  Outcome = "staged"
	Undone  Outcome = "undone"
)

// Record is one config that the node was given. Its envelopes show who signed it.
type Record struct {
	Time    time.Time `json:"time"`
	Outcome Outcome   `json:"outcome"`
	Reason  string    `json:"reason,omitempty"`
	Origin  string    `json:"origin,omitempty"`
	// Generation is that of Settings.
	Generation        uint64            `json:"generation"`
	Settings          document.Envelope `json:"settings"`
	Trust             document.Envelope `json:"trust"`
	SecretsGeneration uint64            `json:"secretsGeneration"`
}

func (r Record) of(cfg *document.Config) Record {
	r.Time, r.Generation, r.SecretsGeneration = time.Now(), cfg.Settings.Generation, cfg.Secrets.Generation
	r.Settings, r.Trust = cfg.Bundle.Settings, cfg.Bundle.Trust
	return r
}

func historyFile(dir string) statefile.File[[]Record] {
	return statefile.File[[]Record]{Path: filepath.Join(dir, "history.json"), Version: 1}
}

// record adds to the history. The node can do without, so a failure is only logged.
func record(dir string, r Record) {
	list, _ := historyFile(dir).Load() // One that cannot be read is replaced.
	if i := slices.IndexFunc(list, func(old Record) bool {
		return old.Generation == r.Generation && (old.Outcome == Tried || old.Outcome == Staged)
	}); i >= 0 {
		if r.Outcome == Undone {
			// Today's trust may no longer name the signer.
			r.Trust, r.SecretsGeneration = list[i].Trust, list[i].SecretsGeneration
		}
		list = slices.Delete(list, i, i+1)
	}
	if err := historyFile(dir).Save(trim(append(list, r))); err != nil {
		slog.Warn("cannot keep the config's history", "error", err)
	}
}

// trim drops the oldest records. However many attempts were undone, the config in force stays.
func trim(list []Record) []Record {
	size := 0
	for _, r := range list {
		size += len(r.Settings) + len(r.Trust)
	}
	for len(list) > 2 && (len(list) > historyRecords || size > historyBytes) {
		oldest := 0
		if lastApplied(list) == 0 {
			oldest = 1
		}
		size -= len(list[oldest].Settings) + len(list[oldest].Trust)
		list = slices.Delete(list, oldest, oldest+1)
	}
	return list
}

func lastApplied(list []Record) int {
	for i, r := range slices.Backward(list) {
		if r.Outcome == Applied {
			return i
		}
	}
	return -1
}

// catchUp records a config that was stored without a record, as by an earlier release. Its time is not known.
func catchUp(dir string, cfg *document.Config) {
	list, _ := historyFile(dir).Load()
	if i := lastApplied(list); i < 0 || !list[i].describes(cfg) {
		r := Record{Outcome: Applied}.of(cfg)
		r.Time = time.Time{}
		record(dir, r)
	}
}

func (r Record) describes(cfg *document.Config) bool {
	trust, _ := document.Peek[document.Trust](r.Trust)
	return r.Generation == cfg.Settings.Generation && r.SecretsGeneration == cfg.Secrets.Generation && trust.Generation == cfg.Trust.Generation
}

// History returns the node's recent configs, the oldest first.
func (s *Store) History() ([]Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil, nil
	}
	return historyFile(s.dir).Load()
}
