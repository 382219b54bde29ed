package local

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

const bootTimeout = 10 * time.Minute

func wipeCommand() *cobra.Command {
	var o seedOptions
	cmd := &cobra.Command{
		Use:   "wipe NODE",
		Short: "Give a machine a blank disk, and boot it",
		Args:  cli.Args("NODE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, m, err := findMachine(cmd, args[0])
			if err != nil {
				return err
			}
			p, err := project.Open(c.file)
			if err != nil {
				return err
			}
			seed, err := o.seed(p, *m)
			if err != nil {
				return err
			}
			if err := cli.Confirm(cmd, fmt.Sprintf("The power of %s will be cut, and everything on its disk erased.", m.Name)); err != nil {
				return err
			}
			return c.boot(cmd, *m, supervisor.Request{Op: supervisor.OpWipe, Name: m.Name, Seed: seed})
		},
	}
	o.addFlags(cmd)
	cli.AddYes(cmd)
	cli.AddTimeout(cmd, bootTimeout)
	return cmd
}

// seedOptions say what a blank machine is handed, besides its claim code.
type seedOptions struct {
	bundle     bool
	bundleFile string
}

func (o *seedOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.bundle, "bundle", false, "boot with the node's rendered bundle, so that it joins by itself")
	cmd.Flags().StringVar(&o.bundleFile, "bundle-file", "", "boot with the bundle in `FILE`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.bundle && o.bundleFile != "" {
			return cli.Usagef("a machine boots with one bundle; give --bundle or --bundle-file, not both")
		}
		return nil
	}
}

func (o seedOptions) seed(p *project.Project, m provision.Machine) (provision.Seed, error) {
	code, err := p.ClaimCode(m.Name)
	if err != nil {
		return provision.Seed{}, err
	}
	seed := provision.Seed{ClaimCode: code.String()}
	_, listed := p.Cluster.Nodes[m.Name]
	switch {
	case o.bundleFile != "":
		seed.Bundle, err = o.readBundle()
	case o.bundle, m.NAT && listed:
		// Nothing could reach a blank machine behind NAT to claim it.
		seed.Bundle, err = p.Bundle(m.Name)
	}
	return seed, err
}

func (o seedOptions) readBundle() ([]byte, error) {
	const next = "make one with: osctl render NODE --format bundle"
	bundle, err := os.ReadFile(o.bundleFile)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, next)
	}
	if len(bundle) == 0 {
		return nil, fmt.Errorf("%s is empty; %s", o.bundleFile, next)
	}
	return bundle, nil
}

// boot sends a request that powers m on, and returns once it has booted.
func (c *cluster) boot(cmd *cobra.Command, m provision.Machine, request supervisor.Request) error {
	ctx, cancel := cli.WithTimeout(cmd)
	defer cancel()
	progress := cli.NewProgress(cmd.ErrOrStderr())
	progress.Step(m.Name, "booting at "+c.describe(m, supervisor.Power{}).Address)
	if err := c.do(ctx, request); err != nil {
		return err
	}
	machines := []provision.Machine{m}
	if err := c.whileRunning(ctx, machines, func(ctx context.Context) error { return c.awaitBoot(ctx, progress, machines) }); err != nil {
		return err
	}
	if !m.Unlisted && len(request.Seed.Bundle) == 0 {
		cmd.PrintErrf("To have %s join the cluster, run: osctl apply-config\n", m.Name)
	}
	return nil
}
