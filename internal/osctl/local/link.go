package local

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

func linkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "link NODE CARD down|up",
		Short: "Pull the cable of a machine's network card, or plug it in",
		Long: "Pull the cable of a QEMU machine's network card, or plug it in.\n\n" +
			"Cards count from 1. The machine sees the carrier go. A power cut plugs all cables in.",
		Example: "  osctl cluster link cp1 2 down",
		Args:    cli.Args("NODE", "CARD", "down|up"),
		RunE: func(cmd *cobra.Command, args []string) error {
			nic, err := strconv.Atoi(args[1])
			if err != nil {
				return cli.Usagef("%q is not a card's number; the first is 1", args[1])
			}
			op, known := map[string]supervisor.Op{"down": supervisor.OpLinkDown, "up": supervisor.OpLinkUp}[args[2]]
			if !known {
				return cli.Usagef("unknown action %q; use down or up", args[2])
			}
			c, m, err := findMachine(cmd, args[0])
			if err != nil {
				return err
			}
			return c.do(cmd.Context(), supervisor.Request{Op: op, Name: m.Name, NIC: nic})
		},
	}
}

func (o *createOptions) planNICs(state *provision.State) error {
	switch {
	case o.nics < 1 || o.nics > provision.MaxNICs:
		return cli.Usagef("--nics must be from 1 to %d", provision.MaxNICs)
	case o.nics > 1 && state.Provider != provision.QEMU:
		return cli.Usagef("--nics needs the qemu provider")
	}
	state.NICs = o.nics
	return nil
}
