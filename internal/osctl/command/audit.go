package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/access"
	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func auditCommand() *cobra.Command {
	var since time.Duration
	var person string
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who changed what",
		Long: `Show the nodes' audit logs, oldest first: every change, debug session, file read, capture,
backup and certificate for Kubernetes, and every call that was refused. It takes an admin.

A call is "unfinished" while it runs, and for good if the node stopped meanwhile. It is
"closed" if the caller hung up, which is how a capture ends.`,
		Example: "  osctl audit --since 24h\n  osctl audit -n cp1 --person ada -o json",
		Args:    cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			entries, err := access.Audit(ctx, t.router, t.nodes, since)
			if err != nil && len(entries) == 0 {
				return err
			}
			entries = slices.DeleteFunc(entries, func(e access.Entry) bool { return person != "" && e.Person != person })
			if cli.WantsJSON(cmd) {
				return errors.Join(err, cli.PrintJSON(cmd.OutOrStdout(), struct {
					Entries []access.Entry `json:"entries"`
				}{entries}))
			}
			table := cli.NewTable(cmd.OutOrStdout(), "TIME", "NODE", "PERSON", "ROLE", "CALL", "RESULT", "DETAIL")
			for _, e := range entries {
				table.Row(e.Time.Format(time.RFC3339), e.Node, cmp.Or(e.Person, e.Address), e.Role, e.Call, e.Result, auditDetail(e))
			}
			return errors.Join(err, table.Flush())
		}),
	}
	cmd.Flags().DurationVar(&since, "since", 0, "show only the calls of so long ago or later")
	cmd.Flags().StringVar(&person, "person", "", "show only the calls of the person with this `NAME`")
	addNodes(cmd, "all")
	cli.AddOutput(cmd)
	cli.AddTimeout(cmd, accessTimeout)
	return cmd
}

func auditDetail(e access.Entry) string {
	text := e.Detail
	if e.Command != "" {
		text += " -- " + e.Command
	}
	if e.Reason != "" {
		text += " (" + e.Reason + ")"
	}
	if e.Omitted > 0 {
		text += fmt.Sprintf(" [after %d refusals that were not recorded]", e.Omitted)
	}
	return strings.TrimSpace(text)
}
