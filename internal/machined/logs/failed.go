package logs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
)

// namesIn lists the logs in a folder. One that cannot be read has none to offer.
func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(strings.TrimSuffix(entry.Name(), ".1"), ".log"); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// endTrial moves the logs to dir, with all that they have gathered in trialDir.
func (s *Store) endTrial(trialDir, dir string) error {
	// Without a disk, what is written meanwhile waits in memory, and so stays in order.
	errs := []error{s.keepIn("")}
	for _, name := range namesIn(trialDir) {
		from := rotated{path: filepath.Join(trialDir, name+".log")}
		to := rotated{path: filepath.Join(dir, name+".log"), limit: diskLimit}
		errs = append(errs, from.moveTo(&to), to.close())
	}
	return errors.Join(append(errs, s.keepIn(dir))...)
}

// initLog is what init printed. It is kept only of a boot that failed.
const initLog = "init"

// Failures tells of the last boot that failed.
type Failures interface {
	// FailedBoot returns a number that tells it from others, or zero if there is
	// none. It reports false for as long as that is not known.
	FailedBoot() (serial uint64, known bool)
	// FailedLogs returns, by name, what it had only in memory.
	FailedLogs() (logs map[string]string, failed bool, err error)
}

func (s *Store) failure() uint64 {
	if s.Failures == nil {
		return 0
	}
	serial, _ := s.Failures.FailedBoot()
	return serial
}

func (s *Store) homeDir() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.home
}

func trialIn(dir string) string { return filepath.Join(dir, filepath.Base(layout.TrialLogDir)) }

// filedMark exists once a failed boot has had its folder, and outlasts that.
func filedMark(dir string, serial uint64) string {
	return filepath.Join(dir, bootsFolder, fmt.Sprintf("failed-%d", serial))
}

// unfiled returns the serial of a failed boot that has no folder yet, or zero.
func (s *Store) unfiled() uint64 {
	serial := s.failure()
	if dir := s.homeDir(); serial != 0 && dir != "" && exists(filedMark(dir, serial)) {
		return 0
	}
	return serial
}

// fileFailure gives a boot that has just failed its place among the earlier ones.
func (s *Store) fileFailure(dir string) error {
	serial := s.unfiled()
	if serial == 0 {
		return nil
	}
	saved, _, err := s.Failures.FailedLogs()
	if err != nil {
		return err
	}
	draft := filepath.Join(dir, bootsFolder, "draft")
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(draft, 0o700)); err != nil {
		return err
	}
	for _, name := range failedNames(trialIn(dir), saved) {
		file, err := os.OpenFile(filepath.Join(draft, filepath.Base(name)+".log"), os.O_WRONLY|os.O_CREATE, 0o600)
		if err == nil {
			err = errors.Join(streamFailed(trialIn(dir), saved, name, 0, file), file.Sync(), file.Close())
		}
		if err != nil {
			return errors.Join(err, os.RemoveAll(draft))
		}
	}
	if err := os.Rename(draft, nextBootDir(dir)); err != nil {
		return err
	}
	return errors.Join(atomicfile.Write(filedMark(dir, serial), nil, 0o600), prune(dir, pastLimit))
}

func (s *Store) streamFailure(name string, tail int, w io.Writer) error {
	saved, _, err := s.Failures.FailedLogs()
	if err != nil {
		return err
	}
	return streamFailed(trialIn(cmp.Or(s.homeDir(), filepath.Dir(layout.TrialLogDir))), saved, name, tail, w)
}

func failedNames(trialDir string, saved map[string]string) []string {
	names := slices.AppendSeq(namesIn(trialDir), maps.Keys(saved))
	slices.Sort(names)
	return slices.Compact(names)
}

// streamFailed writes the last tail lines, or all, of a log of the boot that
// failed: what it wrote to trialDir, and then what init saved from memory.
func streamFailed(trialDir string, saved map[string]string, name string, tail int, w io.Writer) error {
	if names := failedNames(trialDir, saved); !slices.Contains(names, name) {
		return fmt.Errorf("%w: %q; the failed boot left %s", ErrUnknown, name, strings.Join(names, ", "))
	}
	files := filesOf(trialDir, name)
	if name == Kernel && saved[name] != "" {
		// init saved the kernel's ring, of which the files are a copy.
		files = nil
	}
	past, err := openSegments(files, nil)
	if err == nil {
		rest := strings.NewReader(saved[name])
		err = append(past, segment{memoryFile{rest}, rest.Size()}).writeTail(w, tail)
	}
	return errors.Join(err, past.close())
}

// segmentFile is an open file, or text that stands in for one.
type segmentFile interface {
	io.ReaderAt
	io.Closer
}

type memoryFile struct{ *strings.Reader }

func (memoryFile) Close() error { return nil }
