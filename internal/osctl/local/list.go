package local

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

type listing struct {
	Provider string       `json:"provider"`
	Nodes    []listedNode `json:"nodes"`
}

type listedNode struct {
	Name      string `json:"name"`
	Address   string `json:"address"`
	Power     string `json:"power"`
	Disk      string `json:"disk"`
	NAT       bool   `json:"nat,omitempty"`
	Partition int    `json:"partition,omitempty"`
	Failure   string `json:"failure,omitempty"`
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the machines of a local cluster",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := find(cmd)
			if err != nil {
				return err
			}
			power, err := c.power(cmd.Context())
			if err != nil {
				return err
			}
			list := listing{Provider: c.state.Provider}
			for _, m := range c.state.Machines {
				list.Nodes = append(list.Nodes, c.describe(m, power[m.Name]))
			}
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), list)
			}
			table := cli.NewTable(cmd.OutOrStdout(), "NAME", "ADDRESS", "POWER", "PARTITION", "FAILURE")
			for _, n := range list.Nodes {
				table.Row(n.cells()...)
			}
			return table.Flush()
		},
	}
	cli.AddOutput(cmd)
	return cmd
}

func (c *cluster) describe(m provision.Machine, power supervisor.Power) listedNode {
	n := listedNode{
		Name: m.Name, Address: m.Addresses[0].String(), Power: "off", Disk: c.dir.Disk(c.state.Provider, m.Name),
		NAT: m.NAT, Partition: m.Partition, Failure: power.Failure,
	}
	if power.On {
		n.Power = "on"
	}
	if m.NAT {
		n.Address = c.state.Family.NATAddresses(m)[0].Addr().String()
	}
	return n
}

func (n listedNode) cells() []string {
	address, partition := n.Address, ""
	if n.NAT {
		address += " (NAT)"
	}
	if n.Partition != 0 {
		partition = strconv.Itoa(n.Partition)
	}
	return []string{n.Name, address, n.Power, partition, n.Failure}
}
