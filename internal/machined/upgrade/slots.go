package upgrade

import (
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/bootentry"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
)

// slots carries out what a view decides. Only one change may run at a time.
type slots struct {
	disk    storage
	running artifact.Release
	slot    string
	console io.Writer
	// chunk is the size of a write, and checkpoint, a multiple of it, the most
	// that has to be sent again after a power cut.
	chunk      int
	checkpoint int64
	// loadable is set under Secure Boot.
	loadable func(uki io.Reader) error
}

func (s *slots) step(name string) {
	slog.Info("upgrade step", "step", name)
	_, _ = fmt.Fprintf(s.console, "keelson: upgrade: %s\n", name) // The log has it too.
}

func (s *slots) look() (*view, error) {
	v := &view{running: s.running, slot: s.slot}
	err := s.disk.entries(false, func(files bootentry.Files) (err error) {
		if v.entries, err = bootentry.Read(files); err == nil {
			v.free, err = files.Free()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if v.record, err = s.disk.load(); err != nil {
		return nil, err
	}
	// Whatever is saved next describes the running image, for when it is the previous one.
	if own := v.record.slot(s.slot); own.Release.RootHash != s.running.RootHash {
		*own = content{Statement: artifact.Statement{Release: s.running}}
	}
	return v, nil
}

func (s *slots) report() (report bootentry.Report, err error) {
	err = s.disk.entries(false, func(files bootentry.Files) error {
		report, _ = bootentry.ReadReport(files)
		return nil
	})
	return report, err
}

// settle brings the record up to date with what has happened to the entries,
// and finishes what follows from a trial. It comes before every other change.
func (s *slots) settle() (*view, error) {
	v, err := s.look()
	if err != nil {
		return nil, err
	}
	if v.passed() {
		if v.record.Trial.OneWay {
			if err := s.sweep(v); err != nil {
				return nil, err
			}
			*v.idle() = content{}
		}
		v.record.Trial, v.record.Failure = trial{}, failure{}
		if err := s.disk.save(v.record); err != nil {
			return nil, err
		}
	}
	entry, failed := v.unnoted()
	if !failed {
		return v, nil
	}
	report, err := s.report()
	if err != nil {
		return nil, err
	}
	v.record.Failure = v.failureOf(entry, report)
	slog.Warn("an image has failed", "version", v.record.Failure.Release.Version, "reason", v.record.Failure.Reason)
	return v, s.disk.save(v.record)
}

// sweep leaves only the running image's entry.
func (s *slots) sweep(v *view) error {
	s.step("remove-entry")
	return s.disk.entries(true, func(files bootentry.Files) (err error) {
		if err = bootentry.Sweep(files, v.image()); err == nil {
			v.entries, err = bootentry.Read(files)
		}
		return err
	})
}

// activate gives the idle slot one try. v has passed checkActivation.
func (s *slots) activate(v *view, next trial, timeout time.Duration) error {
	s.step("add-entry")
	if v.idleState() == upgradev1.IdleState_IDLE_STATE_ACTIVATED {
		// Only the reboot was missed. The record is about this very entry.
		return nil
	}
	next.Serial = max(v.record.Serial, v.entries.LastSerial()) + 1
	v.record.Trial, v.record.Serial = next, next.Serial
	if err := s.disk.save(v.record); err != nil {
		return err
	}
	return s.disk.entries(true, func(files bootentry.Files) error {
		return bootentry.Activate(files, v.image(), bootentry.ImageOf(v.idle().Release.RootHash), next.Serial, timeout)
	})
}

func (s *slots) markGood() error {
	s.step("mark-good")
	return s.disk.entries(true, func(files bootentry.Files) error {
		return bootentry.MarkGood(files, bootentry.ImageOf(s.running.RootHash))
	})
}
