package command

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// exampleAddress is from the range that is reserved for documentation.
const exampleAddress = "192.0.2.11"

func initCommand() *cobra.Command {
	var nodes []string
	cmd := &cobra.Command{
		Use:     "init NAME",
		Short:   "Write cluster.yaml and secrets.age for a new cluster",
		Long:    "Write cluster.yaml and secrets.age in the current folder, and make your key if you\nhave none. Existing files are never overwritten.",
		Example: "  osctl init lab --node cp1=192.0.2.11",
		Args:    cli.Args("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flag("file").Changed {
				return cli.Usagef("init writes to the current folder, and takes no -f")
			}
			addresses, err := pairs("--node", "ADDRESS", nodes)
			if err != nil {
				return err
			}
			next := "Next: osctl apply-config --claim NODE=CODE, with the code on each node's console."
			if len(addresses) == 0 {
				addresses["cp1"] = exampleAddress
				next = "Next: put your nodes and their addresses in cluster.yaml, in place of the example.\n" + strings.Replace(next, "Next", "Then", 1)
			}
			cluster := config.Cluster{Name: args[0], Nodes: map[string]config.Node{}}
			for name, address := range addresses {
				cluster.Nodes[name] = config.Node{Address: address, Roles: config.AllRoles()}
			}
			p, err := project.Create(".", cluster)
			if err != nil {
				return err
			}
			key, err := p.Key()
			if err != nil {
				return err
			}
			return printf(cmd, "Wrote %s and %s. Both are safe to commit.\nKeep your key safe, and back it up: %s\nNothing else opens the secrets or manages the nodes.\n%s\n",
				project.ClusterFileName, project.SecretsFileName, key.Source, next)
		},
	}
	cmd.Flags().StringSliceVar(&nodes, "node", nil, "a node with all three roles, as `NODE=ADDRESS`; may be repeated")
	return cmd
}

// pairs reads the values of a flag that takes NODE=VALUE.
func pairs(flag, what string, values []string) (map[string]string, error) {
	found := map[string]string{}
	for _, value := range values {
		name, value, _ := strings.Cut(value, "=")
		if name == "" || value == "" {
			return nil, cli.Usagef("%s takes NODE=%s", flag, what)
		}
		if _, twice := found[name]; twice {
			return nil, cli.Usagef("%s names %s twice", flag, name)
		}
		found[name] = value
	}
	return found, nil
}

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check the cluster file, offline and without secrets",
		Long:  "Check the cluster file, and the manifests and charts beside it, offline and without\nsecrets. With -o json, print it with the defaults filled in.",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			if _, err := p.Deploy(); err != nil {
				return err
			}
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), p.Cluster)
			}
			return printf(cmd, "%s is valid\n", p.File)
		},
	}
	cli.AddOutput(cmd)
	return cmd
}

func renderCommand() *cobra.Command {
	format := cli.NewChoice("settings", "bundle", "nocloud")
	var generation uint64
	cmd := &cobra.Command{
		Use:   "render NODE",
		Short: "Print a node's signed config",
		Long: `Print a node's signed config, for apply-config --signed or to boot a node with.

settings  The settings alone, one generation above the node's. A signer can make them.
bundle    All three documents, SECRETS INCLUDED. The node need not exist yet, and the
          same files give the same output.
nocloud   The bundle on a NoCloud volume: an ISO image to attach to a blank machine.`,
		Example: "  osctl render w1 > w1.json\n  osctl render w1 --format bundle > w1.bundle\n  osctl render w1 --format nocloud > w1.iso",
		Args:    cli.Args("NODE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flag("generation").Changed && generation == 0 {
				return cli.Usagef("generations start at 1")
			}
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			if _, err := p.Node(args[0]); err != nil {
				return cli.Usagef("%w", err)
			}
			var data []byte
			switch format.String() {
			case "bundle":
				data, err = p.BundleAt(args[0], max(generation, 1))
			case "nocloud":
				data, err = renderNoCloud(cmd, p, args[0], max(generation, 1))
			default:
				data, err = apply.NextSettings(cmd.Context(), p, args[0], generation)
				data = append(data, '\n')
			}
			if err != nil {
				return err
			}
			return printf(cmd, "%s", data)
		},
	}
	cmd.Flags().Var(format, "format", "what to print")
	cmd.Flags().Uint64Var(&generation, "generation", 0, "give the settings generation `N`, and do not ask the node")
	return cmd
}
