package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/lifecycle"
)

const quorumFlag = "go ahead even if etcd loses its quorum"

func (t target) operator(cmd *cobra.Command, opts lifecycle.Options) *lifecycle.Operator {
	return &lifecycle.Operator{Options: opts, Project: t.project, Router: t.router, Progress: cli.NewProgress(cmd.ErrOrStderr()), Out: cmd.OutOrStdout()}
}

// nodeCommand completes a command that disturbs the nodes that it is given.
func nodeCommand(cmd *cobra.Command, opts *lifecycle.Options, force, noWait string) *cobra.Command {
	addNodes(cmd, "the only one")
	cmd.Flags().BoolVar(&opts.Force, "force", false, force)
	cmd.Flags().BoolVar(&opts.NoWait, "no-wait", false, "do not wait until "+noWait)
	cli.AddTimeout(cmd, defaultTimeout)
	return cmd
}

func restartCommand() *cobra.Command {
	var opts lifecycle.Options
	return nodeCommand(&cobra.Command{
		Use:   "restart SERVICE",
		Short: "Restart a service, one node at a time",
		Long:  "Restart containerd, etcd, apiserver, controller-manager, scheduler, kubelet, proxy,\nflannel or machined, one node at a time. Pods keep running.",
		Args:  cli.Args("SERVICE"),
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			return t.operator(cmd, opts).Restart(ctx, t.nodes, args[0])
		}),
	}, &opts, quorumFlag, "each node is ready again")
}

func rebootCommand() *cobra.Command {
	var opts lifecycle.Options
	return nodeCommand(&cobra.Command{
		Use:   "reboot",
		Short: "Reboot nodes, one at a time",
		Args:  cli.Args(),
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			return t.operator(cmd, opts).Reboot(ctx, t.nodes)
		}),
	}, &opts, quorumFlag, "each node is ready again")
}

func shutdownCommand() *cobra.Command {
	var opts lifecycle.Options
	return nodeCommand(&cobra.Command{
		Use:   "shutdown",
		Short: "Power nodes off, one at a time",
		Args:  cli.Args(),
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			return t.operator(cmd, opts).Shutdown(ctx, t.nodes)
		}),
	}, &opts, quorumFlag, "each node has stopped answering")
}

func addSkipDrain(cmd *cobra.Command, opts *lifecycle.Options) {
	cmd.Flags().BoolVar(&opts.SkipDrain, "skip-drain", false, "do not evict the pods first")
	cli.AddYes(cmd)
}

func resetCommand() *cobra.Command {
	var opts lifecycle.Options
	cmd := nodeCommand(&cobra.Command{
		Use:   "reset",
		Short: "Take nodes out of the cluster and wipe them",
		Long:  "Drain nodes, take them out of the cluster and wipe them. They reboot blank and stay\nin the cluster file, so apply-config joins them again.",
		Args:  cli.Args(),
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			what := fmt.Sprintf("This wipes the config, the etcd data and all pods' data on %s, in cluster %s.", strings.Join(t.nodes, ", "), t.project.Cluster.Name)
			for _, name := range opts.Volumes {
				for _, node := range t.nodes {
					if _, ok := t.project.Cluster.Nodes[node].Volumes[name]; !ok {
						return cli.Usagef("--volume: %s has no volume %q in %s", node, name, t.project.File)
					}
				}
				what += fmt.Sprintf("\nAll data on the volume %s goes too.", name)
			}
			if opts.Force {
				what += "\nWith --force, etcd may lose its quorum, or its last copy of the cluster's state."
			}
			if err := cli.Confirm(cmd, what); err != nil {
				return err
			}
			return t.operator(cmd, opts).Reset(ctx, t.nodes)
		}),
	}, &opts, "only wipe: do not drain or leave etcd, and do not check quorum", "each node is back, blank")
	cmd.Flags().StringSliceVar(&opts.Volumes, "volume", nil, "give up the data on this extra disk too, by its `NAME` under volumes; may be repeated")
	addSkipDrain(cmd, &opts)
	return cmd
}

func removeCommand() *cobra.Command {
	var opts lifecycle.Options
	cmd := &cobra.Command{
		Use:   "remove NODE",
		Short: "Take a node out of the cluster and the cluster file",
		Long: `Drain a node, take it out of the cluster, wipe it if it answers, and delete it from
the cluster file. It works for a dead node, and succeeds for one that is gone already.`,
		Args: cli.Args("NODE"),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			what := fmt.Sprintf("This takes %s out of cluster %s and out of %s, and wipes its config, etcd data and pods' data.", args[0], t.project.Cluster.Name, t.project.File)
			if err := cli.Confirm(cmd, what); err != nil {
				return err
			}
			return t.operator(cmd, opts).Remove(ctx, args[0])
		}),
	}
	addSkipDrain(cmd, &opts)
	cli.AddTimeout(cmd, defaultTimeout)
	return cmd
}
