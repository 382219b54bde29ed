package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
)

// escapeSequence matches CSI and OSC sequences, whose printable tail would be
// left as litter if only the escape character went.
var escapeSequence = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)`)

// steers reports whether a terminal may act on r, and not just show it.
func steers(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// Clean makes text from a node safe to print as part of one line.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case steers(r):
			return -1
		}
		return r
	}, escapeSequence.ReplaceAllString(text, ""))
}

// CleanLines is Clean for text that may have several lines.
func CleanLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Clean(line)
	}
	return strings.Join(lines, "\n")
}

// Table prints aligned columns.
type Table struct {
	out  io.Writer
	rows strings.Builder
}

// NewTable starts a table with the given header.
func NewTable(w io.Writer, header ...string) *Table {
	t := &Table{out: w}
	t.Row(header...)
	return t
}

// Row adds a row. Cells are cleaned, and an empty one shows as "-".
func (t *Table) Row(cells ...string) {
	for i, cell := range cells {
		if i > 0 {
			t.rows.WriteByte('\t')
		}
		if cell = Clean(cell); cell == "" {
			cell = "-"
		}
		t.rows.WriteString(cell)
	}
	t.rows.WriteByte('\n')
}

// Flush prints the rows added since the last call.
func (t *Table) Flush() error {
	defer t.rows.Reset()
	aligned := tabwriter.NewWriter(t.out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligned, t.rows.String()); err != nil {
		return err
	}
	return aligned.Flush()
}

// Progress prints each node's current step when it changes. It is safe for
// concurrent use.
type Progress struct {
	mu    sync.Mutex
	out   io.Writer
	start time.Time
	steps map[string]string
}

// NewProgress starts the clock that stamps the steps.
func NewProgress(w io.Writer) *Progress {
	return &Progress{out: w, start: time.Now(), steps: map[string]string{}}
}

// Step says what a node is doing now.
func (p *Progress) Step(node, step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.steps[node] == step {
		return
	}
	p.steps[node] = step
	// The work goes on even if nobody can read about it.
	_, _ = fmt.Fprintf(p.out, "%6.1fs  %s: %s\n", time.Since(p.start).Seconds(), node, Clean(step))
}
