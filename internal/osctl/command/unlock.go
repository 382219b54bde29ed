package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/lifecycle"
)

func unlockCommand() *cobra.Command {
	var printKey bool
	cmd := &cobra.Command{
		Use:   "unlock",
		Short: "Open an encrypted disk that the TPM no longer opens",
		Long: `Send locked nodes their recovery keys. Each seals its key to the TPM anew, for the
machine as it is now, so first be sure why it was locked: osctl get waits`,
		Args: cli.Args(),
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			if !printKey {
				return t.operator(cmd, lifecycle.Options{}).Unlock(ctx, t.nodes)
			}
			if len(t.nodes) != 1 {
				return cli.Usagef("--print is for one node, and -n names %d", len(t.nodes))
			}
			key, err := t.project.DiskKey(t.nodes[0])
			if err != nil {
				return err
			}
			return printf(cmd, "%s\n", key)
		}),
	}
	addNodes(cmd, "the only one")
	cmd.Flags().BoolVar(&printKey, "print", false, "only print the node's key, for cryptsetup on another system")
	cmd.Flags().StringSlice("at", nil, "where a node is for now, as `NODE=ADDRESS`; may be repeated")
	cli.AddTimeout(cmd, defaultTimeout)
	return cmd
}
