package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

type addOptions struct {
	seedOptions
	roles         []string
	nat, unlisted bool
	memory        string
	memoryMiB     int
}

func addCommand() *cobra.Command {
	var o addOptions
	cmd := &cobra.Command{
		Use:   "add NODE",
		Short: "Boot a blank machine, and add it to the cluster file",
		Args:  cli.Args("NODE"),
		RunE:  func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	cmd.Flags().StringSliceVar(&o.roles, "roles", []string{string(config.RoleWorker)}, "any of etcd, control-plane and worker")
	cmd.Flags().BoolVar(&o.nat, "nat", false, "put the machine behind NAT, with no address in the file; implies --bundle")
	cmd.Flags().BoolVar(&o.unlisted, "unlisted", false, "leave the machine out of the cluster file")
	cmd.Flags().StringVar(&o.memory, "memory", "", "the memory `SIZE` of a QEMU machine (default: that of the cluster's others)")
	o.addFlags(cmd)
	cli.AddTimeout(cmd, bootTimeout)
	return cmd
}

func (o *addOptions) run(cmd *cobra.Command, name string) error {
	if o.unlisted && o.bundle {
		return cli.Usagef("--bundle renders from the cluster file, which --unlisted leaves alone; use --bundle-file")
	}
	roles, err := parseRoles(o.roles)
	if err != nil {
		return err
	}
	if o.memory != "" {
		if o.memoryMiB, err = parseMemory(o.memory); err != nil {
			return err
		}
	}
	c, err := find(cmd)
	if err != nil {
		return err
	}
	// Commands that add at once take turns with the addresses and the file.
	unlock, err := c.dir.Lock("add.lock")
	if err != nil {
		return err
	}
	m, request, err := o.enrol(cmd, c, name, roles)
	if err := errors.Join(err, unlock()); err != nil {
		return err
	}
	return c.boot(cmd, m, request)
}

// enrol puts the machine in the state and the cluster file, and returns the request that boots it.
func (o *addOptions) enrol(cmd *cobra.Command, c *cluster, name string, roles config.Roles) (m provision.Machine, boot supervisor.Request, err error) {
	p, err := project.Open(c.file)
	if err != nil {
		return m, boot, err
	}
	// The name becomes a path, so it is checked even if it stays out of the file.
	if err := config.ValidateNode(name, p.Cluster.Network, config.Node{Roles: config.Roles{config.RoleWorker}}); err != nil {
		return m, boot, cli.Usagef("%w", err)
	}
	if c.state, err = provision.Load(c.dir); err != nil {
		return m, boot, err
	}
	_, inFile := p.Cluster.Nodes[name]
	if old, err := c.state.Machine(name); err == nil && !inFile && !o.unlisted {
		return *old, supervisor.Request{Op: supervisor.OpOn, Name: name}, o.relist(cmd, c, *old, roles)
	}
	// Adding to our own copy of the state gives what the supervisor's will.
	if m, err = c.state.Add(provision.Machine{Name: name, NAT: o.nat, Unlisted: o.unlisted, MemoryMiB: o.memoryMiB}); err != nil {
		return m, boot, err
	}
	seed, err := o.addNew(cmd.Context(), c, m, roles, inFile)
	return m, supervisor.Request{Op: supervisor.OpWipe, Name: name, Seed: seed}, err
}

// relist puts back a machine that "osctl remove" took out of the file.
func (o *addOptions) relist(cmd *cobra.Command, c *cluster, m provision.Machine, roles config.Roles) error {
	if m.Unlisted || m.NAT != o.nat || o.bundle || o.bundleFile != "" || o.memory != "" {
		return fmt.Errorf("a machine is already named %s, and keeps its network, its memory and its seed; choose another name", m.Name)
	}
	if _, err := c.list(m, roles, false); err != nil {
		return err
	}
	cmd.PrintErrf("The machine %s exists, and keeps its disk. To blank it: osctl cluster wipe %[1]s\n", m.Name)
	return nil
}

// addNew edits the file first, since a bundle is rendered from it, and undoes that on failure.
func (o *addOptions) addNew(ctx context.Context, c *cluster, m provision.Machine, roles config.Roles, inFile bool) (seed provision.Seed, err error) {
	undo := func() error { return nil }
	if !m.Unlisted {
		if undo, err = c.list(m, roles, inFile); err != nil {
			return seed, err
		}
	}
	p, err := project.Open(c.file)
	if err == nil {
		seed, err = o.seed(p, m)
	}
	if err == nil {
		err = c.do(ctx, supervisor.Request{Op: supervisor.OpAdd, Name: m.Name, NAT: m.NAT, Unlisted: m.Unlisted, MemoryMiB: m.MemoryMiB})
	}
	if err != nil {
		return seed, errors.Join(err, undo())
	}
	return seed, nil
}

// list writes m into the cluster file. A node that was put there by hand keeps
// its settings, and only gets the address.
func (c *cluster) list(m provision.Machine, roles config.Roles, inFile bool) (undo func() error, err error) {
	before, err := os.ReadFile(c.file)
	if err != nil {
		return nil, err
	}
	node, after := config.Node{Roles: roles}, before
	if !m.NAT {
		node.Address = m.Addresses[0].String()
	}
	switch {
	case !inFile:
		after, err = config.AddNode(before, m.Name, node)
	case !m.NAT:
		after, err = config.SetAddress(before, m.Name, node.Address)
	}
	if err != nil {
		return nil, err
	}
	if _, err := config.Parse(c.file, after); err != nil {
		return nil, err
	}
	return func() error { return project.Replace(c.file, before) }, project.Replace(c.file, after)
}

func parseRoles(names []string) (config.Roles, error) {
	var roles config.Roles
	for _, name := range names {
		if !slices.Contains(config.AllRoles(), config.Role(name)) {
			return nil, cli.Usagef("unknown role %q; use any of %s", name, config.AllRoles())
		}
		roles = append(roles, config.Role(name))
	}
	if len(roles) == 0 {
		return nil, cli.Usagef("--roles is empty; use any of %s", config.AllRoles())
	}
	return roles.Sorted(), nil
}
