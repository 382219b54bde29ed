package bootentry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Folder is where systemd-boot looks for UKIs.
const Folder = "EFI/Linux"

const imageDigits = 16

// State is how far an entry has got.
type State int

// The states. Where a power cut has left two names, the later state counts.
const (
	// Empty is a file that has lost its content.
	Empty State = iota
	Staged
	// Spent has used its try. It is on trial if it runs, and has failed if not.
	Spent
	Pending
	Good
)

var suffixes = map[State]string{Staged: ".staged", Spent: "+0-1.efi", Pending: "+1.efi", Good: ".efi"}

// Entry is one file.
type Entry struct {
	Serial uint64
	// Image is what ImageOf returns.
	Image string
	// Timeout is how long its trial may take.
	Timeout time.Duration
	State   State
	// File is set in an entry that was read from the disk.
	File File
}

// ImageOf returns what stands for a root hash, in hex, in an entry's name.
func ImageOf(rootHash string) string { return rootHash[:min(len(rootHash), imageDigits)] }

// First returns the file name of the one entry on a new disk.
func First(rootHash string) string {
	return Entry{Serial: 1, Image: ImageOf(rootHash), State: Good}.Name()
}

// OSRelease returns a UKI's .osrel section. Only people see the version in it.
func OSRelease(version string) []byte {
	return fmt.Appendf(nil, "NAME=Keelson\nID=keelson\nVERSION_ID=1\nPRETTY_NAME=\"Keelson %s\"\n", version)
}

// Name returns the file name that says what e does.
func (e Entry) Name() string {
	return fmt.Sprintf("keelson-%d-%s-%ds%s", e.Serial, e.Image, e.Timeout/time.Second, suffixes[e.State])
}

// Parse reports false for a file that is not one of our entries.
func Parse(file File) (Entry, bool) {
	end := strings.IndexAny(file.Name, "+.")
	if end < 0 {
		return Entry{}, false
	}
	fields := strings.Split(file.Name[:end], "-")
	if len(fields) != 4 || fields[0] != "keelson" || len(fields[2]) != imageDigits {
		return Entry{}, false
	}
	serial, serialErr := strconv.ParseUint(fields[1], 10, 63)
	seconds, secondsErr := strconv.ParseUint(strings.TrimSuffix(fields[3], "s"), 10, 32)
	state, known := parseSuffix(file.Name[end:])
	if serialErr != nil || secondsErr != nil || !known {
		return Entry{}, false
	}
	if file.Size == 0 {
		state = Empty
	}
	return Entry{Serial: serial, Image: fields[2], Timeout: time.Duration(seconds) * time.Second, State: state, File: file}, true
}

func parseSuffix(suffix string) (State, bool) {
	for state, known := range suffixes {
		if suffix == known {
			return state, true
		}
	}
	// The loader goes on counting if it is made to boot a spent entry.
	return Spent, strings.HasPrefix(suffix, "+0") && strings.HasSuffix(suffix, ".efi")
}

// Entries are the entries of one partition.
type Entries []Entry

// Of returns the entry that says how an image stands.
func (es Entries) Of(image string) (Entry, bool) {
	own := slices.DeleteFunc(slices.Clone(es), func(e Entry) bool { return e.Image != image || e.State == Empty })
	if len(own) == 0 {
		return Entry{}, false
	}
	return slices.MaxFunc(own, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Serial, b.Serial), cmp.Compare(a.State, b.State))
	}), true
}

// OnTrial reports whether the image, which runs, has yet to be marked good.
func (es Entries) OnTrial(image string) bool {
	own, _ := es.Of(image)
	return own.State == Spent || own.State == Pending
}

// HasFallback reports whether another image than this one is good.
func (es Entries) HasFallback(image string) bool {
	return slices.ContainsFunc(es, func(e Entry) bool {
		other, _ := es.Of(e.Image)
		return e.Image != image && other.State == Good
	})
}

// LastSerial returns the highest serial number.
func (es Entries) LastSerial() (serial uint64) {
	for _, e := range es {
		serial = max(serial, e.Serial)
	}
	return serial
}
