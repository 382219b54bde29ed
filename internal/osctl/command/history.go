package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// nodeHistory is one node in `history -o json`. Scripts rely on its names.
type nodeHistory struct {
	Name    string         `json:"name"`
	Configs []apply.Record `json:"configs"`
}

func historyCommand() *cobra.Command {
	var generations []uint64
	cmd := &cobra.Command{
		Use:   "history [[FROM] GENERATION]",
		Short: "Show the nodes' recent configs, and who signed them",
		Long: `List the last 20 configs that each node was given: when, who signed each, whether it was
applied, tried, staged or undone, and which fields it changed.

With a generation, print what that one changed. With two, print the difference between
them. Each node counts its own generations. Secrets are hidden.`,
		Example: "  osctl history\n  osctl history -n cp1 7\n  osctl history -n cp1 4 7",
		Args: func(_ *cobra.Command, args []string) error {
			for i, arg := range args {
				generation, err := strconv.ParseUint(arg, 10, 64)
				if err != nil || i > 1 {
					return cli.Usagef("unexpected %q; give up to two generations, as numbers, and name nodes with -n", arg)
				}
				generations = append(generations, generation)
			}
			return nil
		},
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			all := make([]nodeHistory, len(t.nodes))
			err := reach.Each(t.nodes, func(i int, node string) error {
				return t.router.Call(ctx, node, func(c *client.Client) error {
					records, err := apply.ReadHistory(ctx, c)
					if err == nil && len(generations) > 0 {
						records, err = pickRecords(records, generations)
					}
					if err == nil {
						all[i] = nodeHistory{node, records}
					}
					return err
				})
			})
			all = slices.DeleteFunc(all, func(h nodeHistory) bool { return h.Name == "" })
			return errors.Join(err, printHistory(cmd, all, len(generations) > 0))
		}),
	}
	addNodes(cmd, "all")
	cli.AddOutput(cmd)
	return cmd
}

// pickRecords returns those of one generation, of which a change of trust makes
// several. Given two, it returns the last of the second, with its changes since the first.
func pickRecords(records []apply.Record, generations []uint64) ([]apply.Record, error) {
	var earlier, picked []apply.Record
	for _, generation := range generations {
		earlier, picked = picked, slices.DeleteFunc(slices.Clone(records), func(r apply.Record) bool { return r.Generation != generation })
		if len(picked) == 0 {
			return nil, fmt.Errorf("its history has no generation %d; list those that it has with: osctl history", generation)
		}
	}
	if earlier == nil {
		return picked, nil
	}
	last := picked[len(picked)-1]
	last.Changes = append([]apply.Change{}, last.Since(earlier[len(earlier)-1])...)
	return []apply.Record{last}, nil
}

func printHistory(cmd *cobra.Command, all []nodeHistory, inFull bool) error {
	switch {
	case cli.WantsJSON(cmd):
		return cli.PrintJSON(cmd.OutOrStdout(), struct {
			Nodes []nodeHistory `json:"nodes"`
		}{all})
	case inFull:
		return printChanges(cmd, all)
	case len(all) == 0:
		return nil
	}
	table := cli.NewTable(cmd.OutOrStdout(), "NODE", "GENERATION", "TIME", "SIGNED BY", "OUTCOME", "CHANGES")
	for _, h := range all {
		for _, r := range h.Configs {
			when := ""
			if !r.Time.IsZero() {
				when = r.Time.Format(time.RFC3339)
			}
			table.Row(h.Name, strconv.FormatUint(r.Generation, 10), when, r.Author(), r.Outcome, apply.Summary(r.Changes))
		}
	}
	return table.Flush()
}

func printChanges(cmd *cobra.Command, all []nodeHistory) error {
	var text string
	for _, h := range all {
		for _, r := range h.Configs {
			head := fmt.Sprintf("%s: generation %d, signed by %s, %s", h.Name, r.Generation, r.Author(), r.Outcome)
			if r.Reason != "" {
				head += ": " + r.Reason
			}
			text += cli.Clean(head) + "\n"
			for _, c := range r.Changes {
				text += "  " + cli.Clean(c.String()) + "\n"
			}
			if len(r.Changes) == 0 {
				text += "  (no difference, or no earlier config to compare with)\n"
			}
		}
	}
	return printf(cmd, "%s", text)
}
