package command

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/internal/nocloud"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
)

func renderNoCloud(cmd *cobra.Command, p *project.Project, node string, generation uint64) ([]byte, error) {
	if out, ok := cmd.OutOrStdout().(*os.File); ok && term.IsTerminal(int(out.Fd())) {
		return nil, cli.Usagef("a NoCloud volume is an ISO image; send it to a file: osctl render %[1]s --format nocloud > %[1]s.iso", node)
	}
	bundle, err := p.BundleAt(node, generation)
	if err != nil {
		return nil, err
	}
	return nocloud.Image(node, bundle), nil
}
