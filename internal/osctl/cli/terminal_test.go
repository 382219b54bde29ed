package cli_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

var (
	obeyed  = regexp.MustCompile(`[\x00-\x09\x0b-\x1f\x7f-\x{9f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)
	hostile = rapid.Map(rapid.SliceOf(rapid.SampledFrom([]string{
		"a", "é", "[", "]", "2J", "0;", "\x1b", "\a", "\b", "\r", "\n", "\t", "\x7f", "\u009b", "\u009d", "\u202e", "\x9b", "\xc2", "\xff",
	})), func(parts []string) string { return strings.Join(parts, "") })
)

func TestNoTextReachesTheTerminalAsACommand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := hostile.Draw(t, "text")
		var table, step, encoded strings.Builder
		cli.NewProgress(&step).Step("n1", "at "+text)
		rows := cli.NewTable(&table, "A", "B")
		rows.Row(text, text)
		if rows.Flush() != nil || cli.PrintJSONLine(&encoded, text) != nil {
			t.Fatal("could not print")
		}
		all := table.String() + step.String() + encoded.String()
		if obeyed.MatchString(all) || !utf8.ValidString(all) || strings.Count(all, "\n") != 4 {
			t.Fatalf("printed %q", all)
		}
		var back string
		if err := json.Unmarshal([]byte(encoded.String()), &back); err != nil || back != string([]rune(text)) {
			t.Fatalf("the JSON reads back as %q: %v", back, err)
		}
	})
}
