package dashboard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gdamore/tcell/v2"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/internal/osctl/reach"
)

// frameTime keeps a busy log, or many nodes, from having the screen drawn without pause.
const frameTime = 100 * time.Millisecond

// Options say what to show.
type Options struct {
	Cluster  string
	Nodes    []string
	Interval time.Duration
}

// Run shows the dashboard until the person quits or ctx ends, and leaves the terminal as it was.
func Run(ctx context.Context, router *reach.Router, options Options) error {
	if len(options.Nodes) == 0 {
		return errors.New("the cluster file has no nodes to show; add one, and run: osctl apply-config")
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	screen, err := openScreen()
	if err != nil {
		return err
	}
	defer screen.Fini()
	b := newBoard(options)
	for _, n := range b.nodes {
		go b.poll(ctx, router.Probe(n.name), n)
	}
	return b.loop(ctx, screen)
}

func openScreen() (tcell.Screen, error) {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return nil, errors.New("the dashboard needs a terminal, and standard output is none; over SSH pass -t, and in a script use: osctl status -o json")
	}
	tcell.SetEncodingFallback(tcell.EncodingFallbackASCII)
	screen, err := tcell.NewScreen()
	if err != nil {
		return nil, fmt.Errorf("cannot draw on a terminal of the type %q; set TERM to one such as xterm-256color, or use: osctl status", os.Getenv("TERM"))
	}
	if err := screen.Init(); err != nil {
		return nil, fmt.Errorf("cannot take over the terminal (%w); use: osctl status", err)
	}
	for i, plain := range []string{"_", "_", ".", ".", "o", "o", "#", "#"} {
		screen.RegisterRuneFallback(bars[i+1], plain)
	}
	screen.RegisterRuneFallback(ellipsis, "~")
	screen.EnablePaste()
	return screen, nil
}

func (b *board) loop(ctx context.Context, screen tcell.Screen) error {
	events := make(chan tcell.Event)
	go screen.ChannelEvents(events, ctx.Done())
	// A node goes silent without any news to draw by.
	clock := time.NewTicker(time.Second)
	defer clock.Stop()
	for changed, rested := b.changed, time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case event := <-events:
			if done, err := b.handle(screen, event); done {
				return err
			}
		case <-changed:
			changed, rested = nil, time.After(frameTime)
		case <-rested:
			changed = b.changed
		case <-clock.C:
		}
		b.render(ctx, screen)
		// The lock is free by now, so that a slow terminal holds up no poll.
		screen.Show()
	}
}

func (b *board) render(ctx context.Context, screen tcell.Screen) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.aimLog(ctx)
	b.draw(screen, time.Now())
}

func (b *board) handle(screen tcell.Screen, event tcell.Event) (done bool, err error) {
	switch event := event.(type) {
	case *tcell.EventError:
		return true, errors.New("the terminal has gone")
	case *tcell.EventResize:
		screen.Sync()
	case *tcell.EventPaste:
		b.pasting = event.Start()
	case *tcell.EventKey:
		switch key := keyOf(event); {
		case b.pasting:
		case key == tcell.KeyCtrlC:
			return true, nil
		case key == tcell.KeyCtrlL:
			screen.Sync()
		default:
			b.change(func() { b.press(key) })
		}
	}
	return false, nil
}

var letters = map[rune]tcell.Key{
	'q': tcell.KeyCtrlC, 'Q': tcell.KeyCtrlC,
	'h': tcell.KeyLeft, 'j': tcell.KeyDown, 'k': tcell.KeyUp, 'l': tcell.KeyRight,
	'b': tcell.KeyPgUp, ' ': tcell.KeyPgDn, 'g': tcell.KeyHome, 'G': tcell.KeyEnd,
}

// keyOf turns a letter into the key that it stands for.
func keyOf(event *tcell.EventKey) tcell.Key {
	if key, ok := letters[event.Rune()]; ok && event.Key() == tcell.KeyRune {
		return key
	}
	return event.Key()
}
