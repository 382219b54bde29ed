package command

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/inspect"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// listingCommand makes cmd put one question to the nodes, and print their answers as one list.
func listingCommand(cmd *cobra.Command, question func(args []string) (inspect.Listing, error), formats ...string) *cobra.Command {
	output := cli.NewChoice(append([]string{"text", "json"}, formats...)...)
	cmd.Flags().VarP(output, "output", "o", "how to print the result")
	addNodes(cmd, "all")
	cli.AddTimeout(cmd, 2*time.Minute)
	cmd.RunE = onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
		listing, err := question(args)
		if err != nil {
			return err
		}
		found := make([][]inspect.Row, len(t.nodes))
		failed := reach.Each(t.nodes, func(i int, node string) error {
			return t.router.Call(ctx, node, func(c *client.Client) (err error) {
				found[i], err = listing.Fetch(ctx, c.Conn(), node)
				return err
			})
		})
		switch rows := slices.Concat(found...); {
		case output.String() == "json":
			err = listing.PrintJSON(cmd.OutOrStdout(), rows)
		case output.String() == "dot":
			err = inspect.PrintDOT(cmd.OutOrStdout(), rows)
		case len(rows) > 0:
			err = listing.PrintTable(cmd.OutOrStdout(), rows)
		case failed == nil:
			cmd.PrintErrln("There are none.")
		}
		return errors.Join(err, failed)
	})
	return cmd
}

func graphCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "graph",
		Short: "Show a node's controllers, and which are blocked",
		Long: `Show each controller with the kinds that it reads and writes, which osctl get lists.
One that is blocked is marked, with what it waits for. Causes come before their effects.`,
		Example: "  osctl graph --blocked\n  osctl graph -n cp1 -o dot | dot -Tsvg >cp1.svg",
		Args:    cli.Args(),
	}
	blocked := cmd.Flags().Bool("blocked", false, "show only the controllers that are blocked")
	return listingCommand(cmd, func([]string) (inspect.Listing, error) { return inspect.Graph(*blocked), nil }, "dot")
}

func processesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "processes",
		Aliases: []string{"ps"},
		Short:   "List the processes, with their service or pod",
		Long:    "List the processes, with their service or pod. The arguments of a pod's process may\nhold secrets, and are never shown.",
		Example: "  osctl ps -n w1 --sort memory",
		Args:    cli.Args(),
	}
	order := cli.NewChoice("pid", "cpu", "memory")
	cmd.Flags().Var(order, "sort", "the order on each node; by cpu and memory the largest come first")
	wide := cmd.Flags().Bool("args", false, "show the arguments of the services")
	return listingCommand(cmd, func([]string) (inspect.Listing, error) { return inspect.Processes(order.String(), *wide), nil })
}

func mountsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mounts",
		Short: "List the mounts",
		Long:  "List the mounts, those of pods included. A source or an option that may hold a\npassword is left out.",
		Args:  cli.Args(),
	}
	return listingCommand(cmd, func([]string) (inspect.Listing, error) { return inspect.Mounts(), nil })
}

func diskUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "du [PATH]",
		Aliases: []string{"df", "disk-usage"},
		Short:   "Show how full the disks are, or what fills a folder",
		Long: `Show how full each file system is. Given a folder, show what fills it: the largest
1000 folders come first, and other mounts below it do not count.`,
		Example:           "  osctl df\n  osctl du /var --depth 3 -n w1",
		Args:              cli.Args("[PATH]"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	depth := cmd.Flags().Uint32("depth", 1, "name the folders down to `N` levels below PATH")
	return listingCommand(cmd, func(args []string) (inspect.Listing, error) {
		if len(args) > 0 {
			return inspect.Folders(args[0], *depth), checkNodePath(args[0])
		}
		if cmd.Flag("depth").Changed {
			return inspect.Listing{}, cli.Usagef("--depth needs a folder; name one, such as /var")
		}
		return inspect.FileSystems(), nil
	})
}

func socketsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sockets",
		Aliases: []string{"netstat", "ss"},
		Short:   "List the TCP and UDP sockets",
		Long:    "List the TCP and UDP sockets of a node's own network, and who holds them. Pods with\na network of their own are left out.",
		Example: "  osctl sockets --listening -n cp1",
		Args:    cli.Args(),
	}
	listening := cmd.Flags().BoolP("listening", "l", false, "leave out the connections")
	return listingCommand(cmd, func([]string) (inspect.Listing, error) { return inspect.Sockets(*listening), nil })
}

func routesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "routes", Short: "List the IPv4 and IPv6 routes", Args: cli.Args()}
	all := cmd.Flags().Bool("all", false, `include the table "local", which has the node's own addresses`)
	return listingCommand(cmd, func([]string) (inspect.Listing, error) { return inspect.Routes(*all), nil })
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls [PATH]",
		Short:             "List a folder on a node",
		Long:              "List a folder on a node, or describe one file. The default is /.",
		Example:           "  osctl ls /var/log/pods -n w1",
		Args:              cli.Args("[PATH]"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	return listingCommand(cmd, func(args []string) (inspect.Listing, error) {
		path := append(args, "/")[0]
		return inspect.Files(path), checkNodePath(path)
	})
}

func checkNodePath(path string) error {
	if !strings.HasPrefix(path, "/") || strings.ToValidUTF8(path, "") != path {
		return cli.Usagef("%q is not a path on a node; give one in UTF-8 that begins with /", path)
	}
	return nil
}

func catCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cat PATH",
		Aliases: []string{"read"},
		Short:   "Print a file of a node, unless it may hold key material",
		Long: `Print a file of one node. A node hands out only those that never hold key material:

  - the image, which is /usr and /etc, and the hosts and resolv.conf that it links to
  - the kernel's figures and settings in /proc and /sys, but no process's memory,
    environment, arguments or files
  - the logs in /var/log/keelson, and the CA certificates in /run/keelson/pki
  - the configs of containerd, the kubelet and the built-in CNI, and a few files of state

For any other file, use osctl debug. A terminal is shown the content as text; a file
or a pipe gets it unchanged.`,
		Example:           "  osctl cat /etc/resolv.conf -n w1\n  osctl cat /proc/pressure/io -n cp1",
		Args:              cli.Args("PATH"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			if err := checkNodePath(args[0]); err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			return streamFromOne(ctx, cmd, t, func(api inspectv1.InspectServiceClient) error {
				stream, err := api.ReadFile(ctx, &inspectv1.ReadFileRequest{Path: args[0]})
				return receive(stream, err, func(m *inspectv1.ReadFileResponse) (err error) {
					if writesToTerminal(out) {
						_, err = io.WriteString(out, inspect.Text(m.GetData()))
					} else {
						_, err = out.Write(m.GetData())
					}
					return err
				})
			})
		}),
	}
	addNodes(cmd, "the only one")
	return cmd
}

// streamFromOne makes one attempt, as a second would repeat what has been written.
func streamFromOne(ctx context.Context, cmd *cobra.Command, t target, call func(inspectv1.InspectServiceClient) error) error {
	if len(t.nodes) != 1 {
		return cli.Usagef("%s works on one node at a time; name one with -n", cmd.Name())
	}
	c, err := t.router.Connect(ctx, t.nodes[0])
	if err == nil {
		defer reach.Close(c)
		err = call(inspectv1.NewInspectServiceClient(c.Conn()))
	}
	return reach.Named(t.nodes[0], err)
}
