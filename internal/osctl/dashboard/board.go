package dashboard

import (
	"context"
	"slices"
	"sync"

	"github.com/gdamore/tcell/v2"
)

// A view is a choice of the parts that share the screen.
type view int

const (
	overview view = iota
	logView
	nodeView
	tableView
)

var viewNames = []string{"overview", "log", "node", "table"}

// board is all that the screen shows.
type board struct {
	Options
	// changed holds one signal that the screen is out of date.
	changed chan struct{}
	// pasting belongs to the loop. Pasted text is no command.
	pasting bool

	mu     sync.Mutex
	nodes  []*node
	chosen int
	view   view
	// wish names the log that the person chose. A node that lacks it shows its first.
	wish string
	log  *log
}

func newBoard(options Options) *board {
	b := &board{Options: options, changed: make(chan struct{}, 1), log: &log{stop: func() {}}}
	for _, name := range options.Nodes {
		b.nodes = append(b.nodes, &node{name: name, interval: options.Interval})
	}
	return b
}

// change runs f under the lock, and has the screen drawn.
func (b *board) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *board) press(key tcell.Key) {
	names := b.nodes[b.chosen].logNames()
	step := func(from, by, count int) int { return (from + by + count) % count }
	switch key {
	case tcell.KeyUp:
		b.chosen = step(b.chosen, -1, len(b.nodes))
	case tcell.KeyDown:
		b.chosen = step(b.chosen, 1, len(b.nodes))
	case tcell.KeyLeft:
		b.wish = names[step(b.logIndex(names), -1, len(names))]
	case tcell.KeyRight:
		b.wish = names[step(b.logIndex(names), 1, len(names))]
	case tcell.KeyTab:
		b.view = view(step(int(b.view), 1, len(viewNames)))
	case tcell.KeyBacktab:
		b.view = view(step(int(b.view), -1, len(viewNames)))
	case tcell.KeyEscape:
		b.view = overview
	default:
		b.log.scroll(key)
	}
}

func (b *board) logIndex(names []string) int { return max(slices.Index(names, b.wish), 0) }

// aimLog follows the chosen log, in place of any other.
func (b *board) aimLog(ctx context.Context) {
	n := b.nodes[b.chosen]
	names := n.logNames()
	if name := names[b.logIndex(names)]; b.log.node != n || b.log.name != name {
		b.log.stop()
		ctx, stop := context.WithCancel(ctx)
		b.log = &log{node: n, name: name, stop: stop}
		go b.follow(ctx, b.log)
	}
}
