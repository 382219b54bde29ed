package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
)

// unfinished names every node that is not done, and what it waits for.
func (r *run) unfinished() error {
	var errs []error
	stopped := slices.ContainsFunc(r.nodes, func(n *node) bool { return n.undone != nil })
	for _, n := range r.nodes {
		switch {
		case n.undone != nil:
			errs = append(errs, reach.Named(n.name, n.undone))
		case !n.selected || r.done(n), stopped && n.tried == 0:
		case n.needsLease() && r.lease != nil && r.lease.rival != "":
			errs = append(errs, fmt.Errorf("%s: still waiting for another change to end (%s)", n.name, r.lease.rival))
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

// outcome is one node's part of the result. Scripts rely on its names.
type outcome struct {
	Name string `json:"name"`
	// Result is unchanged, claimed, changed or staged, and in a dry run unchanged or "would change".
	Result     string `json:"result"`
	Generation uint64 `json:"generation,omitempty"`
	// The rest is for a dry run.
	Mode    way      `json:"mode,omitempty"`
	Changes []Change `json:"changes,omitempty"`
	Note    string   `json:"note,omitempty"`
}

func (r *run) printJSON(outcomes []outcome) error {
	return cli.PrintJSON(r.Out, struct {
		Nodes []outcome `json:"nodes"`
	}{append([]outcome{}, outcomes...)})
}

func (r *run) report() error {
	var outcomes []outcome
	table := cli.NewTable(r.Out, "NODE", "RESULT", "GENERATION")
	for _, n := range r.nodes {
		staged := n.sight.status.GetConfig().GetStaged()
		o := outcome{Name: n.name, Result: "unchanged", Generation: cmp.Or(staged, n.sight.status.GetGeneration())}
		switch {
		case !n.selected:
			continue
		case n.claimed:
			o.Result = "claimed"
		case staged != 0:
			o.Result = "staged"
		case n.changed:
			o.Result = "changed"
		}
		outcomes = append(outcomes, o)
		table.Row(o.Name, o.Result, strconv.FormatUint(o.Generation, 10))
	}
	if r.JSON {
		return r.printJSON(outcomes)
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
	var outcomes []outcome
	var errs []error
	for _, n := range r.nodes {
		if n.roles().Server() && n.ready() && r.joined == nil {
			r.noteJoined(reach.Joined(ctx, n.link.probe.Client()))
		}
		if n.selected {
			o, err := r.rehearse(ctx, n)
			if errs = append(errs, reach.Named(n.name, err)); o.Name != "" {
				outcomes = append(outcomes, o)
			}
		}
	}
	return errors.Join(append(errs, r.printPlan(outcomes))...)
}

func (r *run) printPlan(outcomes []outcome) error {
	if r.JSON {
		return r.printJSON(outcomes)
	}
	var text strings.Builder
	for _, o := range outcomes {
		text.WriteString(o.Name + ": " + o.Result + "\n")
		for _, c := range o.Changes {
			text.WriteString("  " + cli.Clean(c.Explained()) + "\n")
		}
		if o.Note != "" {
			text.WriteString("  " + o.Note + "\n")
		}
	}
	_, err := fmt.Fprint(r.Out, text.String())
	return err
}

func (r *run) rehearse(ctx context.Context, n *node) (outcome, error) {
	if n.sight.err != nil {
		return outcome{}, n.sight.err
	}
	if n.update.empty() {
		return outcome{Name: n.name, Result: "unchanged"}, nil
	}
	first, err := r.newImager(n).rehearse(ctx)
	if err != nil {
		return outcome{}, err
	}
	o := outcome{Name: n.name, Result: "would change", Mode: n.method.way, Note: r.explain(n.method)}
	for _, step := range first {
		o.Changes = append(o.Changes, Change{Note: step, Effect: "reboots the node"})
	}
	for _, c := range n.update.changes {
		if n.method.way == staged && isSetting(c) {
			c.Restarts, c.Effect = nil, "at the next boot"
		}
		o.Changes = append(o.Changes, c)
	}
	requests, err := r.requests(n)
	if err == nil {
		_, err = n.link.deliver(ctx, requests...)
	}
	return o, cmp.Or(err, r.checkStale(n))
}
