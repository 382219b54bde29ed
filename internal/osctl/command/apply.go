package command

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	defaultTimeout = 15 * time.Minute
	// patience lets a node that has joined finish a reboot.
	patience                    = 2 * time.Minute
	shortestTrial, longestTrial = 10 * time.Second, 24 * time.Hour
	// maxSigned is the most that the machine API carries.
	maxSigned = 32 << 20
)

type applyFlags struct {
	signed                    string
	dryRun, overwrite         bool
	mode                      *cli.Choice
	tryTimeout, healthTimeout time.Duration
	registry                  registryFlags
}

func applyCommand() *cobra.Command {
	flags := applyFlags{mode: cli.NewChoice(string(apply.Auto), string(apply.Try), string(apply.Staged))}
	cmd := &cobra.Command{
		Use:   "apply-config",
		Short: "Make the nodes match the cluster file",
		Long: `Claim blank nodes, change the others, and wait until all are ready. It is safe to
interrupt and to run again; a node that matches the file is left alone. A blank
node is first installed, if it runs from an ISO, and brought to the file's image, if
that names one.

Changes need no reboot. Running etcd and control-plane nodes take them one at a time.
A node that turns unhealthy undoes the change, and the servers after it never get it.
The command also waits for the manifests and charts, and fails if one of them does.

  --mode auto     is try for network settings
  --mode try      also has a node undo the change unless osctl reaches it again
  --mode staged   has the settings wait for the node's next boot

Trust and secrets hold at once in every mode. Without --timeout, a node that has joined
before and stays silent for two minutes is given up on.`,
		Example: "  osctl apply-config --claim cp1=7Q2M-XK4D-0000-0000-0000-0000\n  osctl apply-config --dry-run\n  osctl apply-config --mode try -n w1",
		Args:    cli.Args(),
		RunE:    flags.run,
	}
	addNodes(cmd, "all")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "print what would change and what that restarts, and change nothing")
	cmd.Flags().Var(flags.mode, "mode", "how the nodes take their settings")
	cmd.Flags().DurationVar(&flags.tryTimeout, "try-timeout", apply.DefaultTryTimeout, "how long a node that tries settings may be out of reach before it undoes them")
	cmd.Flags().DurationVar(&flags.healthTimeout, "health-timeout", apply.DefaultHealthTimeout, "how long a node has to be ready again before it undoes a change")
	cmd.Flags().BoolVar(&flags.overwrite, "overwrite", false, "apply the file even if it takes back someone else's change")
	addBlankFlags(cmd)
	cmd.Flags().StringVar(&flags.signed, "signed", "", "send this `FILE` from osctl render as it is; - is standard input")
	flags.registry.add(cmd)
	cli.AddTimeout(cmd, defaultTimeout)
	cli.AddOutput(cmd)
	return cmd
}

func (f *applyFlags) run(cmd *cobra.Command, _ []string) error {
	p, err := openProject(cmd)
	if err != nil {
		return err
	}
	opts, err := f.options(cmd, p)
	if err != nil {
		return err
	}
	ctx, cancel := cli.WithTimeout(cmd)
	defer cancel()
	if !cmd.Flag("signed").Changed {
		opts.Image = f.registry.source(p, opts.Progress)
		defer opts.Image.Close()
		return apply.Run(ctx, p, opts)
	}
	if len(opts.Nodes) > 1 {
		return cli.Usagef("signed documents are for one node, and -n names %d", len(opts.Nodes))
	}
	bundle, err := readSigned(cmd, f.signed)
	if err != nil {
		return err
	}
	return apply.Signed(ctx, p, bundle, opts)
}

func (f *applyFlags) options(cmd *cobra.Command, p *project.Project) (opts apply.Options, err error) {
	opts = apply.Options{
		Progress: cli.NewProgress(cmd.ErrOrStderr()), Out: cmd.OutOrStdout(), JSON: cli.WantsJSON(cmd), DryRun: f.dryRun,
		Mode: apply.Mode(f.mode.String()), TryTimeout: f.tryTimeout, HealthTimeout: f.healthTimeout, RefuseStale: !f.overwrite,
		AwaitDeploy: true,
	}
	if min(f.tryTimeout, f.healthTimeout) < shortestTrial || max(f.tryTimeout, f.healthTimeout) > longestTrial {
		return opts, cli.Usagef("--try-timeout and --health-timeout take from 10s, the least in which a node can prove its settings, to 24h")
	}
	if !cmd.Flag("timeout").Changed {
		opts.Patience = patience
	}
	if opts.Nodes, err = namedNodes(cmd, p); err != nil {
		return opts, err
	}
	opts.At, opts.Claims, err = blankFlags(cmd, p)
	return opts, err
}

func readSigned(cmd *cobra.Command, path string) (document.Bundle, error) {
	source := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return document.Bundle{}, fmt.Errorf("cannot read the signed config: %w", err)
		}
		defer func() { _ = file.Close() }() // It was only read.
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxSigned))
	if err != nil {
		return document.Bundle{}, fmt.Errorf("cannot read the signed config: %w", err)
	}
	bundle, err := apply.ParseSigned(data)
	if err != nil {
		return bundle, fmt.Errorf("%s: %w", path, err)
	}
	return bundle, nil
}
