package local

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

func powerCommand() *cobra.Command {
	var address, rtc string
	var extra []string
	medium := cli.NewChoice(provision.MediumLast, provision.MediumFirst, provision.MediumNone)
	cmd := &cobra.Command{
		Use:   "power NODE cut|on|button",
		Short: "Cut a machine's power, turn it on, or press its power button",
		Long: "Cut a machine's power, turn it on, or press its power button.\n\n" +
			"\"on\" does not wait for the boot. \"button\" waits until the machine has shut down.",
		Args: cli.Args("NODE", "cut|on|button"),
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := powerRequest(args[0], args[1], address, extra)
			if err == nil {
				err = cmp.Or(addRTC(&request, rtc), addMedium(&request, medium, cmd.Flag("medium").Changed))
			}
			if err != nil {
				return err
			}
			c, m, err := findMachine(cmd, request.Name)
			if err != nil {
				return err
			}
			ctx, cancel := cli.WithTimeout(cmd)
			defer cancel()
			if err := c.do(ctx, request); err != nil || request.Op != supervisor.OpButton {
				return err
			}
			err = poll(ctx, func() (bool, error) {
				power, err := c.power(ctx)
				return !power[m.Name].On, err
			})
			if err != nil {
				return fmt.Errorf("%s has not shut down: %w; to force it: osctl cluster power %[1]s cut", m.Name, err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "address", "", "with on: move the machine to this `IP`; the cluster file is not edited")
	cmd.Flags().StringArrayVar(&extra, "extra-address", nil, "with on: give the machine this `CIDR` as well; may be repeated")
	cmd.Flags().StringVar(&rtc, "rtc", "", "with on: start the machine's clock at this `DATE` from now on; \"now\" undoes it")
	cmd.Flags().Var(medium, "medium", "with on: where the boot medium is in the boot order from now on")
	cli.AddTimeout(cmd, 10*time.Minute)
	return cmd
}

func powerRequest(name, action, address string, extra []string) (r supervisor.Request, err error) {
	r = supervisor.Request{Op: supervisor.Op(action), Name: name}
	if r.Op != supervisor.OpOn && r.Op != supervisor.OpCut && r.Op != supervisor.OpButton {
		return r, cli.Usagef("unknown action %q; use cut, on or button", action)
	}
	if r.Op != supervisor.OpOn && (address != "" || len(extra) > 0) {
		return r, cli.Usagef("a machine takes new addresses only with \"on\"")
	}
	if address != "" {
		if r.Address, err = netip.ParseAddr(address); err != nil {
			return r, cli.Usagef("--address %q is not an IP address, such as 10.5.0.50", address)
		}
	}
	for _, text := range extra {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return r, cli.Usagef("--extra-address %q is not an address with a length, such as 10.6.0.11/24", text)
		}
		r.ExtraAddresses = append(r.ExtraAddresses, prefix)
	}
	return r, nil
}

func partitionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "partition NODE,...",
		Short: "Cut machines off from the others",
		Long: "Cut machines off from the others, by dropping their packets in silence.\n\n" +
			"They still reach each other, and this host still reaches every machine.",
		Args: cli.Args("NODE,..."),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := find(cmd)
			if err != nil {
				return err
			}
			return c.do(cmd.Context(), supervisor.Request{Op: supervisor.OpPartition, Names: strings.Split(args[0], ",")})
		},
	}
}

func healCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "heal",
		Short: "End every partition",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := find(cmd)
			if err != nil {
				return err
			}
			return c.do(cmd.Context(), supervisor.Request{Op: supervisor.OpHeal})
		},
	}
}
