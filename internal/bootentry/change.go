package bootentry

import (
	"errors"
	"slices"
	"time"
)

// The reasons for which a change is refused.
var (
	ErrNoEntry = errors.New("the image has no boot entry")
	ErrNotGood = errors.New("the running image's boot entry is not marked good, so the other one has to stay")
	ErrGivenUp = errors.New("init has given the trial up")
)

// Read lists the entries.
func Read(files Files) (Entries, error) {
	list, err := files.List()
	var entries Entries
	for _, file := range list {
		if e, ok := Parse(file); ok {
			entries = append(entries, e)
		}
	}
	return entries, err
}

// readSafe is Read for a change that takes away what the node could fall back to.
func readSafe(files Files, running string) (Entries, error) {
	entries, err := Read(files)
	if own, _ := entries.Of(running); err == nil && own.State != Good {
		return nil, ErrNotGood
	}
	return entries, err
}

// Sweep removes the entries of every image but the running one. It comes before
// a UKI is written: a file that a power cut has torn may claim clusters that are
// free, and removing it later would take them from their next owner.
func Sweep(files Files, running string) error {
	entries, err := readSafe(files, running)
	if err != nil {
		return err
	}
	// Of an image's names, the one that the loader prefers goes last.
	slices.SortFunc(entries, func(a, b Entry) int { return int(a.State - b.State) })
	for _, e := range entries {
		if e.Image != running {
			if err := files.Remove(e.File.Name); err != nil {
				return err
			}
		}
	}
	if _, whole := ReadReport(files); whole {
		return nil
	}
	return files.Remove(reportFile)
}

// Activate gives an image one try at the next boot. serial must be higher than any before.
func Activate(files Files, running, image string, serial uint64, timeout time.Duration) error {
	entries, err := readSafe(files, running)
	if err != nil {
		return err
	}
	e, ok := entries.Of(image)
	if !ok {
		return ErrNoEntry
	}
	if err := files.Remove(reportFile); err != nil {
		return err
	}
	return files.Rename(e.File.Name, Entry{Serial: serial, Image: image, Timeout: timeout, State: Pending}.Name())
}

// MarkGood ends the running image's trial.
func MarkGood(files Files, running string) error {
	entries, err := Read(files)
	if err != nil {
		return err
	}
	own, ok := entries.Of(running)
	if !ok || own.State == Staged {
		return ErrNoEntry
	}
	if own.State == Good {
		return nil
	}
	if report, ok := ReadReport(files); ok && report.Serial == own.Serial && entries.HasFallback(running) {
		return ErrGivenUp
	}
	own.State = Good
	return files.Rename(own.File.Name, own.Name())
}

// GiveUp leaves the report, and sees to it that the next boot takes the other
// image. It does nothing if there is no good one, or if the running one is good
// and evenIfGood is not set. With fallBack, the error only explains what is missing.
func GiveUp(files Files, running string, report Report, evenIfGood bool) (fallBack bool, err error) {
	entries, err := Read(files)
	if err != nil {
		return false, err
	}
	own, ok := entries.Of(running)
	if !ok || !entries.HasFallback(running) || own.State == Good && !evenIfGood {
		return false, nil
	}
	report.Serial = own.Serial
	reportErr := writeReport(files, report)
	for _, e := range entries {
		if e.Image == running && e.State > Spent {
			if err := spend(files, e); err != nil {
				return false, errors.Join(reportErr, err)
			}
		}
	}
	return true, reportErr
}

// spend never renames one name of a file over another, which would free its clusters.
func spend(files Files, e Entry) error {
	list, err := files.List()
	if err != nil {
		return err
	}
	e.State = Spent
	for slices.ContainsFunc(list, func(f File) bool { return f.Name == e.Name() }) {
		e.Timeout += time.Second
	}
	return files.Rename(e.File.Name, e.Name())
}
