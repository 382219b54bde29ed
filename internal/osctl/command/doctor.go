package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/doctor"
)

func doctorCommand() *cobra.Command {
	var registry registryFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong with the cluster, and how to mend it",
		Long: `Find what is wrong with the cluster, and print the cause and the command that mends it.

It checks etcd's quorum, clocks, certificates, disk space and latency, DNS, the ports between
nodes, registries, versions, drift from the cluster file, crash loops and backups. The first
cause comes first, and its symptoms are left out. It changes nothing, needs neither etcd nor
Kubernetes, and exits with 1 if it finds anything.`,
		Example: `  osctl doctor
  osctl doctor -o json | jq '.findings[] | select(.severity == "error")'`,
		Args: cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			findings := doctor.Run(ctx, t.project, t.router, registry.source(t.project, nil))
			if ctx.Err() != nil {
				// The nodes that were cut short would read as silent.
				return context.Cause(ctx)
			}
			if err := printFindings(cmd, findings); err != nil || len(findings) == 0 {
				return err
			}
			return fmt.Errorf("the cluster needs attention, first on %s", strings.Join(findings[0].Nodes, ", "))
		}),
	}
	registry.add(cmd)
	cli.AddTimeout(cmd, time.Minute)
	cli.AddOutput(cmd)
	return cmd
}

func printFindings(cmd *cobra.Command, findings []doctor.Finding) error {
	if cli.WantsJSON(cmd) {
		return cli.PrintJSON(cmd.OutOrStdout(), struct {
			Findings []doctor.Finding `json:"findings"`
		}{findings})
	}
	return doctor.Print(cmd.OutOrStdout(), findings)
}
