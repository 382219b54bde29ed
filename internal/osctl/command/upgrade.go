package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/rollout"
)

// rolloutTimeout is only a backstop, as every step has a limit of its own.
const rolloutTimeout = 6 * time.Hour

func upgradeCommand() *cobra.Command {
	var image string
	var registry registryFlags
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Move the nodes to another image",
		Long: `Stage the image on every node and take a snapshot of etcd. Then drain and reboot the
servers one at a time, and then the workers. A node on which the image fails returns to
its old one, and the rollout stops. It is safe to interrupt and to run again.

Once all nodes run the image of --image, it is written into the cluster file.`,
		Example: "  osctl upgrade --image registry.example.com/keelson:v1.2.3 --dry-run\n  osctl upgrade --image keelson-v1.2.3-amd64.oci.tar",
	}
	cmd.Flags().StringVar(&image, "image", "", "the image, as a `FILE|REF` (default: image in the cluster file)")
	registry.add(cmd)
	return rolloutCommand(cmd, func(o *rollout.Options) (err error) {
		if image == "" && cmd.Flag("image").Changed {
			return cli.Usagef("--image is empty; name a file or a reference")
		}
		source := cmp.Or(image, o.Project.ImageSource(o.Project.Cluster.Image))
		if source == "" {
			return cli.Usagef("%s has no image; name one with --image FILE|REF", o.Project.File)
		}
		if o.Field = cmp.Or(image, o.Project.Cluster.Image); image != "" && oci.IsFile(image) {
			o.Field, err = o.Project.ImageField(image)
		}
		o.Source = registry.named(o.Project, source, o.Progress)
		return err
	})
}

func rollbackCommand() *cobra.Command {
	return rolloutCommand(&cobra.Command{
		Use:   "rollback",
		Short: "Return the nodes to the image that they ran before",
		Long: `Return the nodes to the image in their other slot, with the same care as an upgrade.
After an upgrade that stopped halfway, only the nodes that have moved go back. It is
refused where Kubernetes or etcd would go back a minor version.`,
	}, func(*rollout.Options) error { return nil })
}

// rolloutCommand completes a command with what upgrade and rollback share.
func rolloutCommand(cmd *cobra.Command, choose func(*rollout.Options) error) *cobra.Command {
	var o rollout.Options
	cmd.Args = cli.Args()
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the plan and whatever blocks it, and change nothing")
	cmd.Flags().IntVar(&o.MaxUnavailable, "max-unavailable", 1, "take `N` workers out of service at a time")
	cmd.Flags().DurationVar(&o.DrainTimeout, "drain-timeout", 10*time.Minute, "give up if a node's pods have not left after this long")
	cli.AddTimeout(cmd, rolloutTimeout)
	cli.AddOutput(cmd)
	cmd.RunE = onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
		if o.MaxUnavailable < 1 {
			return cli.Usagef("--max-unavailable is %d; give 1 or more", o.MaxUnavailable)
		}
		if o.DrainTimeout <= 0 {
			return cli.Usagef("--drain-timeout is %s; give a length of time such as 10m", o.DrainTimeout)
		}
		o.Project, o.Router, o.Progress = t.project, t.router, cli.NewProgress(cmd.ErrOrStderr())
		if err := choose(&o); err != nil {
			return err
		}
		defer o.Source.Close()
		result, err := rollout.Run(ctx, o)
		switch {
		case result == nil:
			return err
		case cli.WantsJSON(cmd):
			return errors.Join(err, cli.PrintJSON(cmd.OutOrStdout(), result))
		case o.DryRun && err != nil:
			err = fmt.Errorf("the rollout is blocked:\n%w", err)
		}
		return errors.Join(err, result.Print(cmd.OutOrStdout()))
	})
	return cmd
}
