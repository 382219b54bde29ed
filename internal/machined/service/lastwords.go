package service

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
)

const (
	// startMark opens the line that each start leaves in the service's log.
	startMark = "--- machined: starting "
	// lastWordsLines reaches back past the longest usage text, or a dump of goroutines.
	lastWordsLines = 2000
	maxLastWords   = 400
)

var (
	// verdict matches what flag parsers, cobra and the Go runtime print before they bury it in text.
	verdict = regexp.MustCompile(`^(Error: |panic: |fatal error: |unknown (shorthand )?flag|flag provided but not defined|flag needs an argument|bad flag syntax|invalid (boolean )?(value|argument) ")`)
	// complaint matches the error and fatal levels of klog, zap, logrus and slog.
	complaint = regexp.MustCompile(`^[EF]\d{4} |"level":"(error|fatal|panic)"|\blevel=(?i:error|fatal|panic)\b`)
	// stamp matches the start of a line that differs from one run to the next.
	stamp = regexp.MustCompile(`^([IWEF]\d{4} [\d:.]+ +\d+ [^\]]*\] |time="[^"]*" |time=\S+ |\d{4}/\d\d/\d\d [\d:.]+ )`)
)

// lastWords picks, from the end of a log, the line that best says why the last process ended.
func lastWords(log string) string {
	if i := strings.LastIndex(log, startMark); i >= 0 {
		_, log, _ = strings.Cut(log[i:], "\n")
	}
	// An error further from the end than this was survived.
	const recent = 10
	var last, complained string
	age := 0
	for line := range strings.Lines(log) {
		if verdict.MatchString(line) {
			return tidy(line)
		}
		if strings.TrimSpace(line) == "" {
			continue
		}
		if last, age = line, age+1; complaint.MatchString(line) {
			complained, age = line, 0
		}
	}
	// A plain line after the log proper is what main printed as it gave up.
	logged := stamp.MatchString(last) || strings.HasPrefix(last, "{")
	continued := strings.HasPrefix(last, " ") || strings.HasPrefix(last, "\t")
	if complained != "" && age < recent && (logged || continued) {
		return tidy(complained)
	}
	return tidy(last)
}

// tidy drops the time, so that the same failure gives the same words each time.
func tidy(line string) string {
	var entry struct{ Msg, Error string }
	if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg != "" {
		line = strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
	}
	line = strings.TrimPrefix(stamp.ReplaceAllString(line, ""), "Error: ")
	runes := []rune(strings.Join(strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	if len(runes) > maxLastWords {
		return string(runes[:maxLastWords-3]) + "..."
	}
	return string(runes)
}
