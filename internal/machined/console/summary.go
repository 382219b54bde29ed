package console

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/version"
)

const (
	// calm is how long a change must last to be worth a whole block.
	calm          = 5 * time.Second
	repeatUnready = time.Minute
	repeatReady   = 10 * time.Minute
	// maxWaits keeps the block on a screen of 25 lines. The first are the causes.
	maxWaits = 4
)

// Summary prints all that is true now in one block. The single lines scroll
// away, never say that a wait has ended, and are lost to whoever connects to the
// serial line later.
func Summary(g *graph.Graph, w io.Writer) []graph.Controller {
	s := &summary{graph: g, w: w}
	return []graph.Controller{s.controller()}
}

type summary struct {
	graph *graph.Graph
	w     io.Writer

	seen, printed     string
	seenAt, printedAt time.Time
	// staleAt is when the printed block stopped being true.
	staleAt time.Time
}

func (s *summary) controller() graph.Controller {
	return graph.Controller{
		Name:      "summary",
		Inputs:    graph.Kinds{graph.Waits, resources.Addresses, resources.ClaimCode, resources.Settings, resources.Service},
		Reconcile: s.reconcile,
	}
}

func (s *summary) reconcile(_ context.Context, tx *graph.Tx) error {
	if s.graph.TearingDown() {
		return nil
	}
	now, waits := time.Now(), s.graph.Waiting()
	if text := summarize(tx, waits); text != s.seen {
		if s.seen == s.printed {
			s.staleAt = now
		}
		s.seen, s.seenAt = text, now
	}
	repeat := repeatReady
	if len(waits) > 0 {
		repeat = repeatUnready
	}
	left := repeat - now.Sub(s.printedAt)
	if s.seen != s.printed {
		// A node that never comes to rest is the one that people look at.
		left = min(calm-now.Sub(s.seenAt), repeatUnready-now.Sub(s.staleAt))
	}
	if left <= 0 {
		_, _ = io.WriteString(s.w, s.seen) // A node is no less ready for having no console.
		s.printed, s.printedAt, left = s.seen, now, repeat
	}
	tx.After(left)
	return nil
}

func summarize(r graph.Reader, waits []graph.Wait) string {
	var text strings.Builder
	row := func(name, value string) { fmt.Fprintf(&text, "  %-13s%s\n", name, printable(value)) }
	fmt.Fprintf(&text, "\nKeelson %s\n", version.Version)
	settings, configured := resources.Settings.Get(r)
	if configured {
		row("node", fmt.Sprintf("%s of cluster %s (%s)", settings.Node, settings.Cluster, strings.Join(settings.Spec.Roles.Strings(), ", ")))
	}
	if addresses, ok := resources.Addresses.Get(r); ok {
		row("addresses", join(addresses.All))
	} else {
		row("addresses", "none yet")
	}
	switch code, blank := resources.ClaimCode.Get(r); {
	case blank:
		row("claim code", code.String())
		row("health", "blank")
	case configured && len(waits) == 0:
		row("health", "ready")
	default:
		row("health", "not ready")
	}
	if services := servicesOf(r); services != "" {
		row("services", services)
	}
	for _, w := range waits[:min(len(waits), maxWaits)] {
		if w.Fault {
			row("config error", w.Reason)
		} else {
			row("waiting for", w.Reason)
		}
	}
	if more := len(waits) - maxWaits; more > 0 {
		row("", fmt.Sprintf("and %d more", more))
	}
	return text.String() + "\n"
}

func servicesOf(r graph.Reader) string {
	services := resources.Service.List(r)
	names := slices.Sorted(maps.Keys(services))
	for i, name := range names {
		if !services[name].Healthy {
			names[i] += " (not healthy)"
		}
	}
	return strings.Join(names, ", ")
}
