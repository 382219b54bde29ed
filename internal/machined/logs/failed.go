package logs

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// StreamFailed writes the last tail lines, or all, of a log of the boot that
// failed: what it wrote to trialDir, and then what init saved from memory.
func StreamFailed(trialDir string, saved map[string]string, name string, tail int, w io.Writer) error {
	names := append(namesIn(trialDir), slices.Collect(maps.Keys(saved))...)
	if slices.Sort(names); !slices.Contains(names, name) {
		return fmt.Errorf("%w: %q; the failed boot left %s", ErrUnknown, name, strings.Join(slices.Compact(names), ", "))
	}
	kept := &Log{memory: rotated{path: filepath.Join(trialDir, name+".log")}}
	past, err := kept.snapshot()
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
