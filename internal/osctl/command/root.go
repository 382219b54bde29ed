package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	inspectGroup  = "Inspect"
	diagnoseGroup = "Diagnose"
)

// Main runs osctl with the process's arguments, and returns its exit code. The
// extra commands are mounted beside the built-in ones.
func Main(extra ...*cobra.Command) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		// A second signal ends the process on the spot.
		signal.Stop(signals)
		cancel(errors.New("interrupted"))
	}()
	root := Root(extra...)
	root.SetContext(ctx)
	return cli.Execute(root)
}

// Root returns the osctl command.
func Root(extra ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:     "osctl",
		Short:   "Manage a cluster of Keelson nodes from one file",
		Version: version.Version,
	}
	root.SetVersionTemplate("osctl {{.Version}}\n")
	cli.AddClusterFile(root)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Configure", initCommand(), validateCommand(), schemaCommand(), renderCommand(), applyCommand(), kubeconfigCommand(), secretCommand(), proxyPasswordCommand(), registryPasswordCommand())
	group(inspectGroup, statusCommand(), getCommand(), logsCommand(), historyCommand(), containersCommand(), processesCommand(),
		mountsCommand(), diskUsageCommand(), socketsCommand(), routesCommand(), lsCommand(), catCommand())
	group(diagnoseGroup, doctorCommand(), dashboardCommand(), graphCommand(), pcapCommand(), debugCommand(), supportCommand())
	group("Access", accessCommand(), auditCommand())
	group("Operate", restartCommand(), rebootCommand(), shutdownCommand(), resetCommand(), removeCommand(), unlockCommand(), imagesCommand())
	group("Recover", backupCommand(), restoreCommand(), rotateCommand())
	group("Upgrade", upgradeCommand(), rollbackCommand(), imageCommand())
	root.AddCommand(versionCommand())
	root.AddCommand(extra...)
	addCompletions(root)
	return root
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of osctl",
		Long:  "Print the version of osctl. The nodes' versions are in: osctl status",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), struct {
					Version string `json:"version"`
				}{version.Version})
			}
			return printf(cmd, "osctl %s\n", version.Version)
		},
	}
	cli.AddOutput(cmd)
	return cmd
}

func openProject(cmd *cobra.Command) (*project.Project, error) {
	return project.Open(cli.ClusterFile(cmd))
}

func addNodes(cmd *cobra.Command, byDefault string) {
	cmd.Flags().StringSliceP("nodes", "n", nil, "the `NODES`, by their names in the cluster file (default: "+byDefault+")")
}

// namedNodes returns the nodes of -n, each once, in the order given.
func namedNodes(cmd *cobra.Command, p *project.Project) ([]string, error) {
	flag := cmd.Flag("nodes")
	if flag == nil || !flag.Changed {
		return nil, nil
	}
	given, err := cmd.Flags().GetStringSlice("nodes")
	if err != nil || len(given) == 0 {
		// An unset shell variable must not turn into "all nodes".
		return nil, cli.Usagef("-n is empty; name a node")
	}
	var names []string
	for _, name := range given {
		if _, err := p.Node(name); err != nil {
			return nil, cli.Usagef("%w", err)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// target is what a command that talks to nodes works on.
type target struct {
	project *project.Project
	router  *reach.Router
	nodes   []string
}

// A fallback picks the nodes when there is no -n.
type fallback func(*project.Project) ([]string, error)

func allNodes(p *project.Project) ([]string, error) { return p.Names(), nil }

func onlyNode(p *project.Project) ([]string, error) {
	if len(p.Cluster.Nodes) != 1 {
		return nil, cli.Usagef("say which nodes with -n; %s has %d", p.File, len(p.Cluster.Nodes))
	}
	return p.Names(), nil
}

func nodesWith(has func(config.Roles) bool) fallback {
	return func(p *project.Project) ([]string, error) {
		return slices.DeleteFunc(p.Names(), func(name string) bool { return !has(p.Cluster.Nodes[name].Roles) }), nil
	}
}

// onNodes makes a command's RunE, which is bounded by --timeout if it has that flag.
func onNodes(otherwise fallback, run func(ctx context.Context, cmd *cobra.Command, t target, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := openProject(cmd)
		if err != nil {
			return err
		}
		nodes, err := namedNodes(cmd, p)
		if err == nil && nodes == nil {
			nodes, err = otherwise(p)
		}
		if err != nil {
			return err
		}
		at, claims, err := blankFlags(cmd, p)
		if err != nil {
			return err
		}
		router, err := reach.New(p, at)
		if err != nil {
			return err
		}
		if claims != nil {
			router.UseClaims(claims)
		}
		if len(nodes) > 1 && reports(cmd) {
			router.Hurry()
		}
		defer router.Close()
		ctx, cancel := cli.WithTimeout(cmd)
		defer cancel()
		return run(ctx, cmd, target{project: p, router: router, nodes: nodes}, args)
	}
}

// reports tells the commands that only ask nodes from those that change them, which wait longer for one.
func reports(cmd *cobra.Command) bool {
	return cmd.HasParent() && (cmd.Name() == "list" || cmd.Name() == "audit" || cmd.GroupID == inspectGroup || cmd.GroupID == diagnoseGroup || reports(cmd.Parent()))
}

// printf writes a result. Cobra's own Printf writes to standard error.
func printf(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format, args...)
	return err
}
