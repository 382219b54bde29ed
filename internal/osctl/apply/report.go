package apply

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
)

// unfinished names every node that is not done, and what it waits for.
func (r *run) unfinished() error {
	var errs []error
	for _, n := range r.nodes {
		switch {
		case !n.selected || n.done():
		case n.sight.err != nil && !n.changed:
			errs = append(errs, reach.Named(n.name, fmt.Errorf("not applied: %w", n.sight.err)))
		default:
			errs = append(errs, fmt.Errorf("%s: still waiting for %s", n.name, n.waitingFor()))
		}
	}
	return errors.Join(errs...)
}

// leftUndone names the nodes that a failed run kept its change from.
func (r *run) leftUndone() error {
	var names []string
	for _, n := range r.nodes {
		if !n.update.empty() {
			names = append(names, n.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s: left unchanged", strings.Join(names, ", "))
}

func (r *run) report() error {
	table := cli.NewTable(r.Out, "NODE", "RESULT", "GENERATION")
	for _, n := range r.nodes {
		result := "unchanged"
		switch {
		case !n.selected:
			continue
		case n.claimed:
			result = "claimed"
		case n.changed:
			result = "changed"
		}
		table.Row(n.name, result, strconv.FormatUint(n.sight.status.GetGeneration(), 10))
	}
	return table.Flush()
}

// dryRun looks at every node once, prints the plan, and has the nodes check their part of it.
func (r *run) dryRun(ctx context.Context) error {
	var looking sync.WaitGroup
	for _, n := range r.nodes {
		defer n.link.close()
		looking.Go(func() { n.saw(n.link.look(ctx)) })
	}
	looking.Wait()
	if err := r.decide(); err != nil {
		return err
	}
	var text strings.Builder
	var errs []error
	for _, n := range r.nodes {
		if n.roles().Server() && n.ready() && r.joined == nil {
			r.noteJoined(reach.Joined(ctx, n.link.probe.Client()))
		}
		if n.selected {
			errs = append(errs, reach.Named(n.name, r.rehearse(ctx, n, &text)))
		}
	}
	_, err := fmt.Fprint(r.Out, cli.CleanLines(text.String()))
	return errors.Join(append(errs, err)...)
}

func (r *run) rehearse(ctx context.Context, n *node, text *strings.Builder) error {
	if n.sight.err != nil {
		return n.sight.err
	}
	if n.update.empty() {
		text.WriteString(n.name + ": unchanged\n")
		return nil
	}
	first, err := r.newImager(n).rehearse(ctx)
	if err != nil {
		return err
	}
	text.WriteString(n.name + ": would change\n  " + strings.Join(append(first, n.update.changes...), "\n  ") + "\n")
	bundle, err := r.project.Sign(n.update.Documents)
	if err == nil {
		_, err = n.link.deliver(ctx, bundle, true)
	}
	return err
}
