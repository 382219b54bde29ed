package dashboard

import (
	"fmt"
	"slices"
	"time"

	"github.com/gdamore/tcell/v2"
)

const (
	leastWidth, leastHeight = 30, 6
	// wide is where four graphs, or two lists, fit side by side.
	wide = 80
	// A graph has a title, a caption and some rows. A list or the log has a title and some.
	leastGraph, leastList, leastLog = 4, 3, 5
)

func note(format string, args ...any) span { return span{fmt.Sprintf(format, args...), faint} }

func (b *board) draw(screen tcell.Screen, now time.Time) {
	screen.Clear()
	a := area{screen: screen}
	if a.width, a.height = screen.Size(); a.width < leastWidth || a.height < leastHeight {
		for i, row := range []string{"Too small", fmt.Sprintf("Need %dx%d", leastWidth, leastHeight), "q quits"} {
			a.line(i, span{row, plain})
		}
		return
	}
	all := make([]outlook, len(b.nodes))
	for i, n := range b.nodes {
		all[i] = n.at(now)
	}
	o := all[b.chosen]
	b.drawSummary(a.take(1), all)
	body := a.take(a.height - 1)
	b.drawKeys(a)
	switch b.view {
	case overview:
		drawTable(body.take(1+min(len(all), max(body.height/3, 2))), all, b.chosen)
		drawHeading(&body, o, now, body.height/6)
		// As the screen shrinks, the lists go first, and then the graphs.
		figures := body.take(min(body.height-leastLog, body.height*3/4, wantedFigures(body.width, o)))
		drawFigures(figures, o, all)
		b.log.draw(body, o, false)
	case logView:
		drawHeading(&body, o, now, 0)
		b.log.draw(body, o, true)
	case nodeView:
		drawHeading(&body, o, now, body.height/2)
		drawFigures(body, o, all)
	case tableView:
		drawTable(body, all, b.chosen)
	}
}

func (b *board) drawSummary(a area, all []outlook) {
	nodes := len(all) - len(slices.DeleteFunc(slices.Clone(all), func(o outlook) bool { return o.state == ready }))
	style := good
	if nodes < len(all) {
		style = bad
	}
	a.line(0, span{b.Cluster + "   ", strong}, span{fmt.Sprintf("%d of %s ready   ", nodes, count(len(all), "node")), style}, etcdSummary(all))
}

func (b *board) drawKeys(a area) {
	var spans []span
	for _, key := range [][2]string{
		{"q", "quit"}, {"Tab", viewNames[(int(b.view)+1)%len(viewNames)] + " view"}, {"↑↓", "node"}, {"←→", "log"}, {"PgUp PgDn", "scroll"}, {"End", "follow"},
	} {
		spans = append(spans, span{key[0], strong}, note(" %s  ", key[1]))
	}
	a.line(0, spans...)
}

// graphRows is how many rows the graphs stand in.
func graphRows(width int) int {
	if width >= wide {
		return 1
	}
	return 2
}

func wantedFigures(width int, o outlook) int {
	return graphRows(width)*(leastGraph+4) + listsHeight(width, o)
}

func drawFigures(a area, o outlook, all []outlook) {
	rows := graphRows(a.width)
	if a.height < rows*leastGraph {
		rows = 1
	}
	lists := min(listsHeight(a.width, o), a.height-rows*leastGraph)
	if lists < leastList {
		lists = 0
	}
	for each, height := len(gauges)/rows, (a.height-lists)/rows; rows > 0 && height > 2; rows-- {
		row, first := a.take(height), len(gauges)-rows*each
		for i, g := range gauges[first : first+each] {
			g.draw(row.column(i, each), o)
		}
	}
	if lists > 0 {
		drawLists(a, o, all)
	}
}
