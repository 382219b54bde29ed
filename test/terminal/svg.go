package terminal

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"slices"
	"strings"

	"github.com/hinshun/vt10x"
)

const (
	cellWidth, cellHeight = 9, 18
	// bold is the emulator's bit for it, which it does not export.
	bold = 1 << 2
)

var colors = map[vt10x.Color]string{
	vt10x.DefaultBG: "#16191f", vt10x.DefaultFG: "#d5d9e0", vt10x.DarkGrey: "#7c8594",
	vt10x.Red: "#e8646e", vt10x.LightRed: "#ff7a84", vt10x.Green: "#6fc27a", vt10x.Yellow: "#dcb55c", vt10x.Magenta: "#b58ae6", vt10x.Cyan: "#55b8cc",
}

func color(c vt10x.Color) string { return cmp.Or(colors[c], colors[vt10x.DefaultFG]) }

// shape gives the part of a cell that a bar or a rule fills. They are drawn, since in most fonts they do not meet.
func shape(char rune) (top, height float64) {
	switch {
	case char == '─':
		return cellHeight / 2, 1
	case char >= '▁' && char <= '█':
		height = float64(char-'▁'+1) * cellHeight / 8
	}
	return cellHeight - height, height
}

// SVG returns a picture of the screen.
func (s *Terminal) SVG() string {
	s.screen.Lock()
	defer s.screen.Unlock()
	columns, rows := s.screen.Size()
	p := picture{paths: map[string]string{}}
	for y := range rows {
		var run []rune
		for x := range columns {
			cell := s.screen.Cell(x, y)
			if run = append(run, cell.Char); x+1 == columns || !alike(cell, s.screen.Cell(x+1, y)) {
				p.add(x+1-len(run), y, run, cell)
				run = nil
			}
		}
	}
	var out strings.Builder
	width, height := (columns+2)*cellWidth, (rows+1)*cellHeight
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" xml:space="preserve">`+"\n", width, height)
	fmt.Fprintf(&out, `<rect width="100%%" height="100%%" rx="6" fill=%q/>`+"\n", color(vt10x.DefaultBG))
	fmt.Fprintf(&out, `<g transform="translate(%d %d)" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="15">`+"\n", cellWidth, cellHeight/2)
	for _, fill := range slices.Sorted(maps.Keys(p.paths)) {
		fmt.Fprintf(&out, "<path fill=%q d=%q/>\n", fill, p.paths[fill])
	}
	return out.String() + p.text + "</g></svg>\n"
}

// alike reports whether two cells can be drawn as one.
func alike(a, b vt10x.Glyph) bool {
	_, first := shape(a.Char)
	_, second := shape(b.Char)
	return a.FG == b.FG && a.BG == b.BG && a.Mode&bold == b.Mode&bold && first == second
}

type picture struct {
	// paths holds the rectangles of each colour.
	paths map[string]string
	text  string
}

func (p *picture) add(x, y int, run []rune, cell vt10x.Glyph) {
	fill := func(c vt10x.Color, top, height float64) {
		p.paths[color(c)] += fmt.Sprintf("M%d %gh%dv%gh-%[3]dz", x*cellWidth, float64(y*cellHeight)+top, len(run)*cellWidth, height)
	}
	if cell.BG != vt10x.DefaultBG {
		fill(cell.BG, 0, cellHeight)
	}
	if top, height := shape(cell.Char); height > 0 {
		fill(cell.FG, top, height)
		return
	}
	text, weight := strings.Trim(string(run), " "), ""
	if cell.Mode&bold != 0 {
		weight = ` font-weight="bold"`
	}
	if text != "" {
		p.text += fmt.Sprintf(`<text x="%d" y="%d" textLength="%d" fill=%q%s>%s</text>`+"\n",
			(x+strings.Index(string(run), text))*cellWidth, (y+1)*cellHeight-4, len([]rune(text))*cellWidth, color(cell.FG), weight, html.EscapeString(text))
	}
}
