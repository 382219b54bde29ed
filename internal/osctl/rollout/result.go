package rollout

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

// The results of a node. Scripts rely on them.
const (
	unchanged = "unchanged"
	pending   = "pending"
	changed   = "changed"
	failed    = "failed"
	skipped   = "skipped"
)

// Result is the plan of a run, and how far it came. Scripts rely on its names in JSON.
type Result struct {
	Version  string `json:"version"`
	RootHash string `json:"rootHash"`
	DryRun   bool   `json:"dryRun"`
	Plan
	Nodes []NodeResult `json:"nodes"`
	// Snapshot is where etcd's snapshot is, as NODE:PATH.
	Snapshot string `json:"snapshot,omitempty"`

	rollback bool
}

// NodeResult is one node's part of a Result.
type NodeResult struct {
	Name string `json:"name"`
	// From is the version that the run found.
	From   string `json:"from"`
	Result string `json:"result"`

	drains bool
}

func (r *Result) describe(v View, g Goal, p Plan) {
	r.Version, r.RootHash, r.Plan, r.Nodes, r.rollback = g.Release.Version, g.Release.RootHash, p, []NodeResult{}, g.Rollback
	for _, n := range v.Nodes {
		row := NodeResult{Name: n.Name, From: n.Status.GetVersion(), Result: pending, drains: v.drains(n.Name)}
		if n.blank() {
			row.Result = skipped
		} else if n.runs(g.Release) && !n.Slots.GetOnTrial() {
			row.Result = unchanged
		}
		r.Nodes = append(r.Nodes, row)
	}
}

func (r *Result) node(name string) *NodeResult {
	return &r.Nodes[slices.IndexFunc(r.Nodes, func(n NodeResult) bool { return n.Name == name })]
}

// moved may be called for several nodes at once.
func (r *Result) moved(name string, err error) {
	for i := range r.Nodes {
		if n := &r.Nodes[i]; n.Name == name && err != nil {
			n.Result = failed
		} else if n.Name == name && n.Result == pending {
			n.Result = changed
		}
	}
}

// Print writes the plan of a dry run, and otherwise the nodes' results.
func (r *Result) Print(w io.Writer) error {
	if r.DryRun {
		_, err := io.WriteString(w, cli.CleanLines(r.planText()))
		return err
	}
	table := cli.NewTable(w, "NODE", "FROM", "TO", "RESULT")
	for _, n := range r.Nodes {
		table.Row(n.Name, n.From, r.Version, n.Result)
	}
	return table.Flush()
}

func (r *Result) planText() string {
	var lines []string
	switch {
	case r.Version == "":
	case len(r.Waves) == 0:
		lines = append(lines, "All nodes run "+r.Version+".")
	default:
		lines = append(lines, fmt.Sprintf("Plan to move to %s (%.12s):", r.Version, r.RootHash))
		for i, step := range r.steps() {
			lines = append(lines, fmt.Sprintf("  %d. %s", i+1, step))
		}
	}
	for _, step := range r.OneWay {
		lines = append(lines, "One way: "+step)
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "Warning: "+warning)
	}
	for _, b := range r.Blockers {
		lines = append(lines, "Blocked: "+b.Error())
	}
	return strings.Join(lines, "\n") + "\n"
}

func (r *Result) steps() (steps []string) {
	if !r.rollback {
		steps = append(steps, "stage the image on every node that lacks it")
	}
	steps = append(steps, "take a snapshot of etcd")
	for _, wave := range r.Waves {
		var parts []string
		for _, name := range wave {
			n, action := r.node(name), "reboot"
			if n.drains {
				action = "drain and reboot"
			}
			if n.From != "" {
				name += " (" + n.From + ")"
			}
			parts = append(parts, action+" "+name)
		}
		steps = append(steps, strings.Join(parts, ", "))
	}
	return steps
}
