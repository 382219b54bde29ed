package command

import (
	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/schema"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the cluster file, for editors",
		Long: `Print the JSON Schema of the cluster file, with which an editor completes and explains
its fields. Save it beside the file, and make this the file's first line:

  # yaml-language-server: $schema=cluster.schema.json`,
		Example: "  osctl schema > cluster.schema.json",
		Args:    cli.Args(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return printf(cmd, "%s", schema.Cluster) },
	}
}
