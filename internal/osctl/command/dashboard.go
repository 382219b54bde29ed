package command

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/dashboard"
)

func dashboardCommand() *cobra.Command {
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Watch all nodes live in the terminal",
		Long: `Watch all nodes live: their health, graphs of CPU, memory, disk and network, etcd,
services and logs. It changes nothing, and works while Kubernetes is down.

Up and Down choose the node, Left and Right the log. Tab goes through the views, which
each give one part the whole screen. PgUp and PgDn scroll the log, and End follows it
again. q quits.`,
		Example: "  osctl dashboard\n  osctl dashboard -n cp1,w1 --interval 5s",
		Args:    cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, _ *cobra.Command, t target, _ []string) error {
			if interval < 100*time.Millisecond || interval > time.Hour {
				return cli.Usagef("--interval is %s; give from 100ms to 1h", interval)
			}
			return dashboard.Run(ctx, t.router, dashboard.Options{Cluster: t.project.Cluster.Name, Nodes: t.nodes, Interval: interval})
		}),
	}
	addNodes(cmd, "all")
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "the time between two samples, and so that of one column of a graph")
	return cmd
}
