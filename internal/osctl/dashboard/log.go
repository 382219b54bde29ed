package dashboard

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/gdamore/tcell/v2"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	keptLines = 1000
	maxLine   = 4 << 10
	logRetry  = 250 * time.Millisecond
)

// log is the end of one log, and the person's place in it.
type log struct {
	node *node
	name string
	stop func()

	lines []string
	// partial is the start of a line whose end has not come.
	partial []byte
	// trouble says why no new lines come.
	trouble string

	// held are the lines as they were when the person scrolled back, by back rows. It is nil while the log is followed.
	held []string
	back int
	// page is how many rows were last on show.
	page int
}

// follow uses the connection of the node's poll, which also ends it when the node goes.
func (b *board) follow(ctx context.Context, l *log) {
	for pause := time.Duration(0); reach.Sleep(ctx, pause); {
		b.mu.Lock()
		c := l.node.last.client
		b.mu.Unlock()
		if pause = logRetry; c == nil {
			continue
		}
		// The heading says that a node has gone.
		if err := b.read(ctx, c, l); !errors.Is(err, io.EOF) && !reach.Lost(err) {
			b.change(func() { l.trouble = client.Message(err) })
		}
		pause = 8 * logRetry
	}
}

// read keeps the lines of an earlier stream until this one has its own, as they may be a dead node's last.
func (b *board) read(ctx context.Context, c *client.Client, l *log) error {
	stream, err := c.Logs(ctx, &machinev1.LogsRequest{Service: l.name, Follow: true, Tail: keptLines})
	for first := true; err == nil; first = false {
		var message *machinev1.LogsResponse
		if message, err = stream.Recv(); err == nil {
			b.change(func() {
				if first {
					l.lines, l.partial, l.trouble = nil, nil, ""
				}
				l.write(message.GetData())
			})
		}
	}
	return err
}

// write drops what a line has beyond maxLine.
func (l *log) write(data []byte) {
	for piece := range bytes.Lines(data) {
		piece, whole := bytes.CutSuffix(piece, []byte("\n"))
		if l.partial = append(l.partial, piece[:min(len(piece), maxLine-len(l.partial))]...); whole {
			l.lines = append(l.lines[max(len(l.lines)-keptLines+1, 0):], cli.Clean(string(bytes.TrimSuffix(l.partial, []byte("\r")))))
			l.partial = l.partial[:0]
		}
	}
}

func (l *log) current() []string {
	if len(l.partial) == 0 {
		return slices.Clip(l.lines)
	}
	return append(slices.Clip(l.lines), cli.Clean(string(l.partial)))
}

func (l *log) scroll(key tcell.Key) {
	switch key {
	case tcell.KeyPgUp:
		l.back += l.page
	case tcell.KeyPgDn:
		l.back = max(l.back-l.page, 0)
	case tcell.KeyHome:
		l.back = math.MaxInt32 / 2
	case tcell.KeyEnd:
		l.back = 0
	default:
	}
	if l.back > 0 && l.held == nil {
		l.held = l.current()
	}
}

// rows returns what is on show, and wraps no more lines than it has to.
func (l *log) rows(width, height int, wrapped bool) []string {
	lines := l.held
	if l.back == 0 {
		lines = l.current()
	}
	var rows []string
	for i := len(lines) - 1; i >= 0 && len(rows) < l.back+height; i-- {
		pieces := lines[i : i+1]
		if wrapped {
			pieces = wrap(lines[i], width)
			slices.Reverse(pieces)
		}
		rows = append(rows, pieces...)
	}
	if l.page, l.back = height, min(l.back, max(len(rows)-height, 0)); l.back == 0 {
		l.held = nil
	}
	rows = rows[l.back:min(l.back+height, len(rows))]
	slices.Reverse(rows)
	return rows
}

func (l *log) draw(a area, o outlook, wrapped bool) {
	body := a
	body.take(1)
	if l.trouble != "" {
		body.take(1).line(0, span{l.trouble, uneasy})
	}
	for i, row := range l.rows(body.width, body.height, wrapped) {
		body.line(i, span{row, plain})
	}
	title := []span{{"Log", strong}}
	if l.back > 0 {
		title = append(title, span{" (paused)", uneasy})
	}
	// On a narrow screen the first names make way for the chosen one.
	names := o.logNames()
	for chosen := slices.Index(names, l.name); chosen > 0 && tabsWidth(names[:chosen+1]) > a.width-len("- Log (paused) "); chosen-- {
		names = names[1:]
	}
	for _, name := range names {
		if name == l.name {
			title = append(title, span{" ", plain}, span{"[" + name + "]", picked})
		} else {
			title = append(title, note(" %s", name))
		}
	}
	a.titled(title...)
}

func tabsWidth(names []string) int {
	width := len("[]")
	for _, name := range names {
		width += 1 + len(name)
	}
	return width
}
