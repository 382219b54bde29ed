package cli

import (
	"strings"
	"testing"
)

func TestTextFromANodeCannotDriveTheTerminal(t *testing.T) {
	for text, want := range map[string]string{
		"plain, naïve":              "plain, naïve",
		"\x1b[2J\x1b[31mred":        "red",
		"\x1b]0;title\x07after":     "after",
		"one\rtwo\nthree\x00\u202e": "one two three",
	} {
		if got := Clean(text); got != want {
			t.Errorf("Clean(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestProgressPrintsOnlyChanges(t *testing.T) {
	var out strings.Builder
	progress := NewProgress(&out)
	for _, step := range [][2]string{{"a", "x"}, {"b", "x"}, {"a", "x"}, {"a", "y"}} {
		progress.Step(step[0], step[1])
	}
	if lines := strings.Count(out.String(), "\n"); lines != 3 {
		t.Errorf("%d lines, want 3:\n%s", lines, &out)
	}
}
