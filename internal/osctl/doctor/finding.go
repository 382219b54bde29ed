package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

// Severity says how urgent a finding is.
type Severity string

// The severities.
const (
	// Error is for what keeps a node or a service from working now.
	Error Severity = "error"
	// Warning is for what may later, and for trouble with single pods.
	Warning Severity = "warning"
)

// Finding is one cause. Scripts rely on its names in JSON.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Nodes    []string `json:"nodes"`
	Cause    string   `json:"cause"`
	// Mend says what to do, and leads up to Command.
	Mend    string `json:"mend"`
	Command string `json:"command"`
}

// Print writes findings for people.
func Print(w io.Writer, findings []Finding) error {
	var text strings.Builder
	if len(findings) == 0 {
		text.WriteString("Nothing is wrong.\n")
	}
	for i, f := range findings {
		if i > 0 {
			text.WriteByte('\n')
		}
		fmt.Fprintf(&text, "%d. %s (%s): %s\n   Cause: %s\n   Mend:  %s\n          %s\n",
			i+1, f.Check, f.Severity, cli.Clean(some(f.Nodes)), cli.Clean(f.Cause), cli.Clean(f.Mend), cli.Clean(f.Command))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// some lists names, and only counts those past the first few.
func some(names []string) string {
	const shown = 6
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// sentence ends text with one full stop.
func sentence(text string) string { return strings.TrimRight(text, ". ") + "." }
