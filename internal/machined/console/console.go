package console

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/version"
)

// patience is how long a wait, or the absence of any, must last to be worth a line.
// Most waits end as soon as the controller before has had its turn.
const patience = 500 * time.Millisecond

// Controllers print to w.
func Controllers(w io.Writer) []graph.Controller {
	c := &console{w: w, patience: patience}
	return []graph.Controller{c.controller()}
}

type console struct {
	w        io.Writer
	patience time.Duration
	// lines holds what is true now. A line is printed once for each time that it becomes so.
	lines map[string]state
}

type state struct {
	due     time.Time
	printed bool
}

type line struct {
	text  string
	delay time.Duration
}

func (c *console) controller() graph.Controller {
	return graph.Controller{
		Name:      "console",
		Inputs:    graph.Kinds{graph.Waits, resources.Addresses, resources.ClaimCode, resources.Settings},
		Reconcile: c.reconcile,
	}
}

func (c *console) reconcile(_ context.Context, tx *graph.Tx) error {
	now, next := time.Now(), map[string]state{}
	for _, l := range append(facts(tx), c.waits(tx)...) {
		if _, repeated := next[l.text]; repeated {
			continue
		}
		s, known := c.lines[l.text]
		if !known {
			s.due = now.Add(l.delay)
		}
		if left := s.due.Sub(now); left > 0 {
			tx.After(left)
		} else if !s.printed {
			// A node is no less ready for having no console.
			_, _ = fmt.Fprintf(c.w, "keelson: %s\n", printable(l.text))
			s.printed = true
		}
		next[l.text] = s
	}
	c.lines = next
	return nil
}

func facts(r graph.Reader) []line {
	lines := []line{{text: "version " + version.Version}}
	if settings, ok := resources.Settings.Get(r); ok {
		lines = append(lines, line{text: fmt.Sprintf("node %s of cluster %s, generation %d", settings.Node, settings.Cluster, settings.Generation)})
	}
	if addresses, ok := resources.Addresses.Get(r); ok {
		lines = append(lines, line{text: "addresses: " + join(addresses.All)})
	}
	if code, ok := resources.ClaimCode.Get(r); ok {
		lines = append(lines, line{text: "claim code: " + code.String()})
	}
	return lines
}

func (c *console) waits(r graph.Reader) []line {
	all := graph.Waits.List(r)
	var lines []line
	for _, controller := range slices.Sorted(maps.Keys(all)) {
		for _, w := range all[controller] {
			if w.Fault {
				lines = append(lines, line{text: "config error: " + w.Reason})
			} else {
				lines = append(lines, line{text: "waiting for " + w.Reason, delay: c.patience})
			}
		}
	}
	if len(lines) == 0 {
		return []line{{text: "ready: waiting for nothing", delay: c.patience}}
	}
	return lines
}

func join(addrs []netip.Addr) string {
	words := make([]string, len(addrs))
	for i, addr := range addrs {
		words[i] = addr.String()
	}
	return strings.Join(words, ", ")
}

// printable keeps text that came from a log or the network from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
