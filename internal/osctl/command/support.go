package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/doctor"
	"github.com/keelson-os/keelson/internal/osctl/support"
)

func supportCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "support",
		Short: "Write one archive of what the nodes say, without secrets",
		Long: `Write a .tar.gz with the doctor's findings and, of each node, its status, graph,
resources, logs, config history, audit log, containers, processes, sockets, routes and
disks. It holds no keys or passwords, and no logs of pods. It does hold names,
addresses and the settings of the cluster file.

What your role may not fetch is left out, and named. If a node does not answer, the
archive has the others, and the command exits with 1.`,
		Example: "  osctl support\n  osctl support -n cp1,w1 --to night.tar.gz",
		Args:    cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			if to == "-" && cli.WantsJSON(cmd) {
				return cli.Usagef("the archive and the JSON cannot both go to standard output; give --to a file")
			}
			request := support.Request{
				Cluster: t.project.Cluster.Name, Time: time.Now(), Nodes: t.nodes, Connect: t.router.Connect, Progress: cli.NewProgress(cmd.ErrOrStderr()),
				Logs: append([]string{"init", "kernel"}, services...),
				Findings: func(ctx context.Context, w io.Writer) error {
					return doctor.Print(w, doctor.Run(ctx, t.project, t.router, nil))
				},
			}
			path := cmp.Or(to, request.Name()+".tar.gz")
			out, err := createResult(cmd, path, "give --to a file")
			if err != nil {
				return err
			}
			manifest, err := support.Write(ctx, out, request)
			if err = errors.Join(err, out.finish(err == nil)); err != nil {
				return fmt.Errorf("cannot write the archive: %w", err)
			}
			return reportSupport(cmd, path, manifest)
		}),
	}
	addNodes(cmd, "all")
	cmd.Flags().StringVar(&to, "to", "", "the new `FILE` to write; - is standard output (default support-CLUSTER-TIME.tar.gz)")
	cli.AddTimeout(cmd, 10*time.Minute)
	cli.AddOutput(cmd)
	return cmd
}

func reportSupport(cmd *cobra.Command, path string, manifest support.Manifest) error {
	var errs []error
	for _, node := range manifest.Nodes {
		for _, gap := range node.LeftOut {
			cmd.PrintErrf("%s: left out %s\n", node.Name, gap)
		}
		for _, gap := range node.Failed {
			errs = append(errs, fmt.Errorf("%s: %s", node.Name, gap))
		}
	}
	if cli.WantsJSON(cmd) {
		errs = append(errs, cli.PrintJSON(cmd.OutOrStdout(), struct {
			File  string         `json:"file"`
			Nodes []support.Node `json:"nodes"`
		}{path, manifest.Nodes}))
	} else if path != "-" {
		errs = append(errs, printf(cmd, "%s\n", path))
	}
	return errors.Join(errs...)
}
