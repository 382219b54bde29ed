package local

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/namespace"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

// The files that create writes beside the machines.
const (
	clusterFile    = "cluster.yaml"
	secretsFile    = "secrets.age"
	kubeconfigFile = project.KubeconfigFileName
)

// Command returns the "cluster" command.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Run a cluster on this host, in QEMU or in Linux namespaces"}
	cmd.AddCommand(createCommand(), addCommand(), wipeCommand(), powerCommand(), partitionCommand(), healCommand(),
		linkCommand(), ntpCommand(), consoleCommand(), listCommand(), destroyCommand(),
		&cobra.Command{
			Use: supervisor.Command, Hidden: true, Args: cli.Args("DIR"),
			RunE: func(cmd *cobra.Command, args []string) error {
				return supervisor.Run(cmd.Context(), provision.Dir(args[0]), os.NewFile(supervisor.ReportFD, "report"))
			},
		},
		&cobra.Command{
			Use: namespace.EnterCommand, Hidden: true, Args: cli.Args(),
			RunE: func(*cobra.Command, []string) error { return namespace.Enter() },
		})
	return cmd
}

// cluster is a local cluster, as it was when the command began.
type cluster struct {
	dir provision.Dir
	// file is the cluster file, by the name that the person gave.
	file  string
	state *provision.State
}

// find opens the cluster that the command's cluster file belongs to.
func find(cmd *cobra.Command) (*cluster, error) {
	file := cli.ClusterFile(cmd)
	dir, err := provision.NewDir(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	state, err := provision.Load(dir)
	return &cluster{dir: dir, file: file, state: state}, err
}

// findMachine is find, for a command about one machine.
func findMachine(cmd *cobra.Command, name string) (*cluster, *provision.Machine, error) {
	c, err := find(cmd)
	if err != nil {
		return nil, nil, err
	}
	m, err := c.state.Machine(name)
	return c, m, err
}

// do has the supervisor carry out a request, and first starts it if need be.
func (c *cluster) do(ctx context.Context, request supervisor.Request) error {
	if err := supervisor.Launch(ctx, c.dir); err != nil {
		return err
	}
	_, err := supervisor.Call(ctx, c.dir, request)
	return err
}
