package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/backups"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/restore"
)

const fromSurvivor = "survivor"

type restoreFlags struct {
	from      string
	filesOnly bool
	s3        s3Flags
	registry  registryFlags
}

func restoreCommand() *cobra.Command {
	var flags restoreFlags
	cmd := &cobra.Command{
		Use:   "restore --from BACKUP|survivor",
		Short: "Bring a cluster back from a backup, or from its last etcd member",
		Long: `Bring a cluster back, onto blank or broken nodes. All of a backup is verified before
anything changes. Whichever of cluster.yaml and secrets.age is missing is written from
it, with the addresses of --at. To restore onto other nodes, use --files-only, edit
the file, and run the command again. It is safe to interrupt and to run again.

With --from survivor, etcd starts anew from the member that is furthest ahead.
Nodes that do not answer are left out, and join when they return.

` + backupForms,
		Example: "  osctl restore --from s3://backups/lab --at cp1=192.0.2.31 --claim cp1=7Q2M-XK4D-0000-0000-0000-0000\n  osctl restore --from survivor",
		Args:    cli.Args(),
		RunE:    flags.run,
	}
	cmd.Flags().StringVar(&flags.from, "from", "", "the `BACKUP`, or survivor")
	cmd.Flags().BoolVar(&flags.filesOnly, "files-only", false, "only write the cluster's missing files, and touch no node")
	addBlankFlags(cmd)
	cli.AddYes(cmd)
	flags.s3.add(cmd)
	flags.registry.add(cmd)
	return cmd
}

func (f *restoreFlags) run(cmd *cobra.Command, _ []string) error {
	switch {
	case f.from == "":
		return cli.Usagef("say what to restore: --from FILE, --from s3://BUCKET/PREFIX, or --from survivor")
	case f.from == fromSurvivor && f.filesOnly:
		return cli.Usagef("--files-only takes the files from a backup, and not from a survivor")
	}
	shelf, err := f.s3.shelf(cmd)
	if err == nil && shelf.Project != nil {
		shelf.At, _, err = blankFlags(cmd, shelf.Project)
	}
	if err != nil {
		return err
	}
	ctx, cancel := cli.WithTimeout(cmd)
	defer cancel()
	if f.from != fromSurvivor {
		return f.fromBackup(ctx, cmd, shelf)
	}
	if shelf.Project == nil {
		return shelf.NoProject
	}
	opts, err := f.options(cmd, shelf.Project, shelf.Progress)
	if err != nil {
		return err
	}
	defer opts.Image.Close()
	return restore.FromSurvivor(ctx, shelf.Project, opts)
}

func (f *restoreFlags) fromBackup(ctx context.Context, cmd *cobra.Command, shelf backups.Shelf) error {
	b, err := shelf.Fetch(ctx, f.from)
	if err != nil {
		return err
	}
	defer b.Close()
	p, err := restore.Files(cli.ClusterFile(cmd), b, func(text string) { shelf.Progress.Step("warning", text) })
	if err != nil {
		return err
	}
	opts, err := f.options(cmd, p, shelf.Progress)
	if err != nil {
		return err
	}
	defer opts.Image.Close()
	if err := p.Relocate(opts.At); err != nil {
		return err
	}
	if !f.filesOnly {
		return restore.FromBackup(ctx, p, b, opts)
	}
	if err := restore.Save(p, opts.Out); err != nil {
		return err
	}
	return printf(cmd, "No node was changed. Edit %s if need be, and run the command again without --files-only.\n", p.File)
}

func (f *restoreFlags) options(cmd *cobra.Command, p *project.Project, progress *cli.Progress) (opts restore.Options, err error) {
	opts.Options = apply.Options{Progress: progress, Out: cmd.OutOrStdout(), Image: f.registry.source(p, progress)}
	opts.Confirm = func(what string) error {
		what = cli.CleanLines(what)
		// What may be lost belongs in the log of a script too.
		if cmd.Flag("yes").Value.String() == "true" {
			cmd.PrintErrln(what)
		}
		return cli.Confirm(cmd, what)
	}
	opts.At, opts.Claims, err = blankFlags(cmd, p)
	return opts, err
}
