package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/media"
	"github.com/keelson-os/keelson/internal/osctl/cli"
)

// medium is a kind of output of osctl image.
type medium struct {
	name, short, source, suffix string
	write                       func(source, target string, o media.Options) error
}

func mediaCommands() (commands []*cobra.Command) {
	for _, m := range []medium{
		{"iso", "Write an ISO for a CD drive or a USB stick, which installs to a disk", media.DefaultISO, ".iso", media.ISO},
		{"qcow2", "Write a qcow2 disk for a virtual machine", media.DefaultDisk, ".qcow2", media.QCOW2},
		{"raw", "Write a raw disk image", media.DefaultDisk, ".raw", media.Raw},
		{"pxe", "Write a folder for a web server, from which iPXE and UEFI boot", media.DefaultISO, "-pxe", media.PXE},
	} {
		commands = append(commands, m.command())
	}
	return commands
}

func (m medium) command() *cobra.Command {
	var image, node string
	var enroll bool
	cmd := &cobra.Command{
		Use:   m.name + " [PATH]",
		Short: m.short,
		Long: m.short + ".\n\nIt carries a claim code of this cluster, so apply-config needs no --claim. Keep it as\n" +
			"safe as a password. PATH is NAME" + m.suffix + " by default, for the cluster or the node.",
		Example: fmt.Sprintf("  osctl image %[1]s\n  osctl image %[1]s --node cp1", m.name),
		Args:    cli.Args("[PATH]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			target := p.Cluster.Name + m.suffix
			if cmd.Flag("node").Changed {
				if _, err := p.Node(node); err != nil {
					return cli.Usagef("%w", err)
				}
				target = node + m.suffix
			}
			if len(args) > 0 {
				target = args[0]
			}
			s, err := p.Stamp(node)
			if err != nil {
				return err
			}
			source, err := media.Find(image, m.source)
			if err != nil {
				return err
			}
			if err := m.write(source, target, media.Options{Stamp: s, Enroll: enroll}); err != nil {
				return err
			}
			return printf(cmd, "Wrote %s. It holds a claim code: keep it out of git, and as safe as a password.\n", target)
		},
	}
	cmd.Flags().StringVar(&image, "image", "", "start from this `FILE` (default: the "+m.source+" installed with osctl)")
	cmd.Flags().StringVar(&node, "node", "", "make it for this `NODE` alone, with its own claim code and its links")
	if m.source == media.DefaultISO {
		cmd.Flags().BoolVar(&enroll, "enroll", false, "give the Secure Boot keys, unasked, to a firmware that is in setup mode")
	}
	return cmd
}
