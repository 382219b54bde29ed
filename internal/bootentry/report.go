package bootentry

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	reportFile  = "keelson-failure.txt"
	reportStart = "keelson failure 1"
	reportEnd   = "end"
	// separator is ASCII's record separator.
	separator = "\x1e"
	maxReport = 8 << 20
)

// Report is what init leaves of a boot that it gave up. It lies beside the
// entries, as no other partition may be mounted by then.
type Report struct {
	// Serial is that of the entry.
	Serial uint64
	// Reason is a clause, such as "its root has been altered".
	Reason string
	// Logs holds the logs that would be lost with the machine's memory, by name.
	Logs map[string]string
}

func (r Report) encode() string {
	fields := []string{reportStart, strconv.FormatUint(r.Serial, 10), r.Reason}
	for _, name := range slices.Sorted(maps.Keys(r.Logs)) {
		fields = append(fields, name, r.Logs[name])
	}
	for i, field := range fields {
		fields[i] = strings.ReplaceAll(field, separator, " ")
	}
	return strings.Join(append(fields, reportEnd), separator) + separator
}

func decodeReport(text string) (Report, bool) {
	text, whole := strings.CutSuffix(text, separator+reportEnd+separator)
	fields := strings.Split(text, separator)
	if !whole || len(fields) < 3 || len(fields)%2 == 0 || fields[0] != reportStart {
		return Report{}, false
	}
	serial, err := strconv.ParseUint(fields[1], 10, 64)
	r := Report{Serial: serial, Reason: fields[2], Logs: map[string]string{}}
	for pair := range slices.Chunk(fields[3:], 2) {
		r.Logs[pair[0]] = pair[1]
	}
	return r, err == nil
}

// ReadReport reports false unless there is a whole one.
func ReadReport(files Files) (Report, bool) {
	var text strings.Builder
	err := files.Read(reportFile, func(r io.Reader) error {
		_, err := io.Copy(&text, io.LimitReader(r, maxReport))
		return err
	})
	if err != nil {
		return Report{}, false
	}
	return decodeReport(text.String())
}

func writeReport(files Files, r Report) error {
	if err := files.Remove(reportFile); err != nil {
		return err
	}
	return files.Create(reportFile, strings.NewReader(r.encode()))
}
