package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// bootsFolder holds a numbered folder for each earlier boot. Its name carries the version of that layout.
	bootsFolder = "boots-v1"
	keptBoots   = 10
	// pastLimit is what one log may take in all earlier boots together, unless the latest alone has more.
	pastLimit = 2 * diskLimit
	// begunFile lies in memory, so it exists only if the logs on DATA are this boot's.
	begunFile = "begun"
)

// bootNumbers lists the earlier boots under dir, oldest first.
func bootNumbers(dir string) (numbers []int) {
	entries, _ := os.ReadDir(filepath.Join(dir, bootsFolder)) // What cannot be listed cannot be read either.
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func bootDir(dir string, number int) string {
	return filepath.Join(dir, bootsFolder, strconv.Itoa(number))
}

func nextBootDir(dir string) string { return bootDir(dir, slices.Max(append(bootNumbers(dir), 0))+1) }

func filesOf(dir, name string) []string {
	return (&rotated{path: filepath.Join(dir, name+".log")}).paths()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// past lists the folders of the earlier boots, oldest first.
func (s *Store) past() (dirs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.home == "" {
		return nil
	}
	for _, number := range bootNumbers(s.home) {
		dirs = append(dirs, bootDir(s.home, number))
	}
	// An image on trial leaves the last boot's logs where the release before it looks for them.
	if !exists(filepath.Join(s.runDir, begunFile)) && len(namesIn(s.home)) > 0 {
		dirs = append(dirs, s.home)
	}
	return dirs
}

// begin sets the last boot's logs aside, once in each boot. If that fails, this
// boot's are appended to them, which loses nothing.
func (s *Store) begin(dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	begun := filepath.Join(s.runDir, begunFile)
	if exists(begun) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(s.runDir, 0o700), os.WriteFile(begun, nil, 0o600)); err != nil {
		return err
	}
	names, target := namesIn(dir), nextBootDir(dir)
	if len(names) == 0 {
		return nil
	}
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	for _, name := range names {
		for _, file := range filesOf(dir, name) {
			if err := os.Rename(file, filepath.Join(target, filepath.Base(file))); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return prune(dir, pastLimit)
}

// prune drops the oldest boots, and the oldest files of each log that takes more than limit.
func prune(dir string, limit int64) error {
	var errs []error
	taken := map[string]int64{}
	numbers := bootNumbers(dir)
	slices.Reverse(numbers)
	for age, number := range numbers {
		boot := bootDir(dir, number)
		if age >= keptBoots {
			errs = append(errs, os.RemoveAll(boot))
			continue
		}
		for _, name := range namesIn(boot) {
			for _, file := range slices.Backward(filesOf(boot, name)) {
				if info, err := os.Stat(file); err == nil {
					if taken[name] += info.Size(); age > 0 && taken[name] > limit {
						errs = append(errs, os.Remove(file))
					}
				}
			}
		}
	}
	return errors.Join(errs...)
}

// StreamBoot writes the last tail lines, or all, of a log of the boot that lies back boots before this one.
func (s *Store) StreamBoot(back int, name string, tail int, w io.Writer) error {
	// A failure that is not among the folders yet, as on a node without DATA, is the latest boot.
	if s.unfiled() != 0 {
		if back--; back == 0 {
			return s.streamFailure(name, tail, w)
		}
	}
	past := s.past()
	if back > len(past) {
		return fmt.Errorf("%w: the node keeps the logs of %s before this one", ErrUnknown, boots(len(past)))
	}
	dir := past[len(past)-back]
	names := namesIn(dir)
	switch {
	case slices.Contains(names, name):
		kept, err := openSegments(filesOf(dir, name), nil)
		if err == nil {
			err = kept.writeTail(w, tail)
		}
		return errors.Join(err, kept.close())
	case name == Kernel && !ownKernel():
		return sharedKernel(w)
	case name == initLog && back == 1 && s.failure() != 0:
		// Only a failed boot has this log, so no other can be meant.
		return s.streamFailure(name, tail, w)
	}
	return fmt.Errorf("%w: %q; that boot left %s", ErrUnknown, name, strings.Join(names, ", "))
}

func boots(count int) string {
	switch count {
	case 0:
		return "no boot"
	case 1:
		return "only one boot"
	}
	return fmt.Sprintf("only %d boots", count)
}
