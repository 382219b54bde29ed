package dashboard

import (
	"strings"

	"github.com/gdamore/tcell/v2"
	"github.com/rivo/uniseg"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

const ellipsis = '…'

// These colours are among the eight that every theme makes readable. None carries a meaning that no word does.
var (
	plain  = tcell.StyleDefault
	strong = plain.Bold(true)
	faint  = plain.Foreground(tcell.ColorGray)
	good   = plain.Foreground(tcell.ColorGreen)
	uneasy = plain.Foreground(tcell.ColorOlive)
	bad    = plain.Foreground(tcell.ColorMaroon).Bold(true)
	picked = plain.Reverse(true)
)

// span is a piece of a line.
type span struct {
	text  string
	style tcell.Style
}

// left and right pad text to a width. Left also cuts it there.
func left(text string, width int) string {
	text = clip(cli.Clean(text), width)
	return text + strings.Repeat(" ", max(width-uniseg.StringWidth(text), 0))
}

func right(text string, width int) string {
	return strings.Repeat(" ", max(width-uniseg.StringWidth(text), 0)) + text
}

// cut splits text after as many characters as fit the width, but at least one.
func cut(text string, width int) (head, rest string) {
	rest = text
	for used := 0; rest != ""; {
		_, after, w, _ := uniseg.FirstGraphemeClusterInString(rest, -1)
		if used > 0 && used+w > width {
			break
		}
		rest, used = after, used+w
	}
	return text[:len(text)-len(rest)], rest
}

func clip(text string, width int) string {
	if _, rest := cut(text, width); rest == "" {
		return text
	}
	head, _ := cut(text, width-1)
	return head + string(ellipsis)
}

// wrap breaks clean text into rows, of which there is at least one.
func wrap(text string, width int) (rows []string) {
	for {
		head, rest := cut(text, width)
		if rows, text = append(rows, head), rest; rest == "" {
			return rows
		}
	}
}

// area is a rectangle of the screen, outside which it draws nothing.
type area struct {
	screen              tcell.Screen
	x, y, width, height int
}

// line is the one way to the screen. It returns the width that it used.
func (a area) line(row int, spans ...span) (used int) {
	if row < 0 || row >= a.height || a.width < 1 {
		return 0
	}
	for _, s := range spans {
		for text := cli.Clean(s.text); text != ""; {
			character, rest, width, _ := uniseg.FirstGraphemeClusterInString(text, -1)
			if used+width > a.width {
				a.screen.Put(a.x+a.width-1, a.y+row, string(ellipsis), s.style)
				return a.width
			}
			// Terminals disagree on what has no width, and would lose their place.
			if text = rest; width > 0 {
				a.screen.Put(a.x+used, a.y+row, character, s.style)
				used += width
			}
		}
	}
	return used
}

// take cuts rows off the top, and returns them.
func (a *area) take(rows int) area {
	top := *a
	top.height = min(max(rows, 0), a.height)
	a.y, a.height = a.y+top.height, a.height-top.height
	return top
}

// column is one of count equal ones, with a gap between them.
func (a area) column(index, count int) area {
	from, to := index*(a.width+1)/count, (index+1)*(a.width+1)/count-1
	a.x, a.width = a.x+from, max(to-from, 0)
	return a
}

// titled draws a rule with a title, and returns what is below it.
func (a area) titled(title ...span) area {
	rule := a.take(1)
	used := rule.line(0, append([]span{{"─ ", faint}}, title...)...)
	if rule.x, rule.width = rule.x+used+1, rule.width-used-1; rule.width > 0 {
		rule.line(0, span{strings.Repeat("─", rule.width), faint})
	}
	return a
}

// list draws rows, and says how many more there are than fit.
func (a area) list(rows [][]span) {
	if hidden := len(rows) - a.height + 1; hidden > 1 && a.height > 1 {
		rows = append(rows[:a.height-1], []span{note("and %d more", hidden)})
	}
	for i, row := range rows {
		a.line(i, row...)
	}
}
