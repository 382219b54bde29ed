package dashboard

import (
	"fmt"
	"math"
	"strings"

	"github.com/gdamore/tcell/v2"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// bars fill a cell by eighths.
var bars = []rune(" ▁▂▃▄▅▆▇█")

// quietRate is the least that a graph of bytes reaches up to, so that a trickle looks like one.
const quietRate = 64 << 10

// gauge is one of the things that have a graph.
type gauge struct {
	name  string
	color tcell.Color
	value func(point) float64
	// bytes marks a rate, whose graph is as high as its peak. The others are shares.
	bytes   bool
	caption func(point, *statsv1.SampleResponse) string
}

var gauges = []gauge{{
	name: "CPU", color: tcell.ColorGreen, value: func(p point) float64 { return p.cpu },
	caption: func(p point, s *statsv1.SampleResponse) string {
		return percent(p.cpu) + " of " + count(int(s.GetCpus()), "CPU")
	},
}, {
	name: "Memory", color: tcell.ColorPurple, value: func(p point) float64 { return p.memory },
	caption: func(_ point, s *statsv1.SampleResponse) string {
		return size(s.GetMemoryUsedBytes()) + " of " + size(s.GetMemoryTotalBytes())
	},
}, {
	name: "Disk", color: tcell.ColorOlive, bytes: true, value: func(p point) float64 { return p.read + p.written },
	caption: func(p point, _ *statsv1.SampleResponse) string {
		return "read " + size(p.read) + " write " + size(p.written)
	},
}, {
	name: "Network", color: tcell.ColorTeal, bytes: true, value: func(p point) float64 { return p.received + p.sent },
	caption: func(p point, _ *statsv1.SampleResponse) string {
		return "in " + size(p.received) + " out " + size(p.sent)
	},
}}

func count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return fmt.Sprintf("%d %s", n, thing)
}

func (g gauge) format(value float64) string {
	if g.bytes {
		return size(value) + "/s"
	}
	return percent(value)
}

// plot returns the rows of a graph, the latest point at its right edge, and the
// value at its top. A known point has at least a sliver, and a gap nothing.
func (g gauge) plot(h history, width, height int) (rows []span, top float64) {
	h, top = h.latest(width), 1
	if g.bytes {
		top = quietRate
		for _, p := range h {
			top = max(top, g.value(p))
		}
	}
	for row := height - 1; row >= 0; row-- {
		text := []rune(strings.Repeat(" ", width-len(h)))
		for _, p := range h {
			eighths := 0
			if p.known {
				eighths = max(1, int(math.Round(g.value(p)/top*float64(8*height))))
			}
			text = append(text, bars[min(max(eighths-8*row, 0), 8)])
		}
		rows = append(rows, span{string(text), plain.Foreground(g.color)})
	}
	return rows, top
}

func (g gauge) draw(a area, o outlook) {
	rows, top := g.plot(o.history, a.width, a.height-2)
	title := []span{{g.name, strong}}
	if g.bytes {
		title = append(title, note(" to %s", g.format(top)))
	}
	a = a.titled(title...)
	if p := o.history.now(); p.known && o.sample != nil {
		a.line(0, span{g.caption(p, o.sample), plain})
	}
	for i, row := range rows {
		a.line(1+i, row)
	}
}
