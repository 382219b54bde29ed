package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/internal/provision"
)

// cluster is the machines and their power.
type cluster struct {
	dir      provision.Dir
	provider provision.Provider
	// changed is told which machines run, whenever that changes.
	changed func(running []provision.Machine)

	// mu is held for a whole operation.
	mu       sync.Mutex
	state    provision.State
	boots    map[string]*boot
	failures map[string]string
	closed   bool
}

// boot is one run of a machine.
type boot struct {
	provision.Instance
	// off is closed once the machine holds nothing on the host.
	off chan struct{}
}

func newCluster(dir provision.Dir, state *provision.State, provider provision.Provider, changed func([]provision.Machine)) *cluster {
	return &cluster{
		dir: dir, provider: provider, changed: changed, state: *state,
		boots: map[string]*boot{}, failures: map[string]string{},
	}
}

func (c *cluster) do(r Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errors.New("the cluster is being destroyed")
	}
	if r.Op == OpStatus {
		return nil
	}
	slog.Info("request", "op", r.Op, "node", r.Name, "nodes", r.Names)
	switch r.Op {
	case OpAdd:
		return c.add(provision.Machine{Name: r.Name, NAT: r.NAT, Unlisted: r.Unlisted, MemoryMiB: r.MemoryMiB})
	case OpNTPOn, OpNTPOff:
		return c.setNTP(r.Op == OpNTPOn)
	case OpPartition:
		return c.edit(func(s *provision.State) error { return s.Partition(r.Names) })
	case OpHeal:
		return c.edit(func(s *provision.State) error {
			s.Heal()
			return nil
		})
	default:
		return c.doToMachine(r)
	}
}

func (c *cluster) doToMachine(r Request) error {
	if _, err := c.state.Machine(r.Name); err != nil {
		return err
	}
	switch r.Op {
	case OpOn:
		return c.powerOn(r)
	case OpCut:
		c.cut(r.Name)
		return nil
	case OpWipe:
		return c.wipe(r.Name, r.Seed)
	case OpLinkUp, OpLinkDown:
		return c.setLink(r)
	case OpButton:
		if b := c.boots[r.Name]; b != nil {
			return b.PressButton()
		}
		return nil
	default:
		return fmt.Errorf("the osctl that runs this cluster cannot do %q; create the cluster again", r.Op)
	}
}

// edit changes the network and the state file, or neither.
func (c *cluster) edit(change func(*provision.State) error) error {
	next := c.state
	next.Machines = slices.Clone(next.Machines)
	if err := change(&next); err != nil {
		return err
	}
	err := c.provider.Rewire(next.Machines)
	if err == nil {
		err = next.Save(c.dir)
	}
	if err != nil {
		return errors.Join(err, c.provider.Rewire(c.state.Machines))
	}
	c.state = next
	return nil
}

func (c *cluster) add(m provision.Machine) error {
	return c.edit(func(s *provision.State) error {
		if _, err := s.Add(m); err != nil {
			return err
		}
		if err := os.MkdirAll(c.dir.Seeds(m.Name), 0o700); err != nil {
			return fmt.Errorf("%s cannot have a folder (%w); choose another name", m.Name, err)
		}
		return nil
	})
}

func (c *cluster) powerOn(r Request) error {
	if err := cmp.Or(c.setRTC(r), c.setMedium(r)); err != nil {
		return err
	}
	on := c.boots[r.Name] != nil
	if r.Address.IsValid() || len(r.ExtraAddresses) > 0 {
		if on {
			return fmt.Errorf("%s is on, and takes new addresses only at power on; first run: osctl cluster power %[1]s cut", r.Name)
		}
		if err := c.edit(func(s *provision.State) error { return s.Readdress(r.Name, r.Address, r.ExtraAddresses) }); err != nil {
			return err
		}
	}
	if on {
		return nil
	}
	return c.start(r.Name)
}

func (c *cluster) wipe(name string, seed provision.Seed) error {
	c.cut(name)
	if err := c.dir.Blank(c.state.Provider, name, seed); err != nil {
		return err
	}
	return c.start(name)
}

func (c *cluster) start(name string) error {
	m, err := c.state.Machine(name)
	if err != nil {
		return err
	}
	console, err := os.OpenFile(c.dir.Console(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The machine has its own copy.
	defer func() { _ = console.Close() }()
	instance, err := c.provider.Start(*m, console)
	if err != nil {
		c.failures[name] = err.Error()
		return fmt.Errorf("%s did not start: %w", name, err)
	}
	b := &boot{Instance: instance, off: make(chan struct{})}
	c.boots[name] = b
	delete(c.failures, name)
	c.announce()
	go c.watch(name, b)
	return nil
}

func (c *cluster) watch(name string, b *boot) {
	err := b.Wait()
	slog.Info("machine is off", "node", name, "reason", err)
	close(b.off)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.boots[name] != b {
		// The power was cut, and that wins over a reboot at the same moment.
		return
	}
	delete(c.boots, name)
	c.announce()
	if errors.Is(err, provision.ErrReboot) {
		err = c.start(name)
	}
	if err != nil {
		c.failures[name] = err.Error()
	}
}

func (c *cluster) cut(name string) {
	b := c.boots[name]
	if b == nil {
		return
	}
	if err := b.Cut(); err != nil {
		// The machine may have been on its way out already.
		slog.Warn("the power was not cut cleanly", "node", name, "error", err)
	}
	<-b.off
	delete(c.boots, name)
	c.announce()
}

func (c *cluster) announce() {
	c.changed(slices.DeleteFunc(slices.Clone(c.state.Machines), func(m provision.Machine) bool { return c.boots[m.Name] == nil }))
}

func (c *cluster) power() map[string]Power {
	c.mu.Lock()
	defer c.mu.Unlock()
	power := map[string]Power{}
	for _, m := range c.state.Machines {
		power[m.Name] = Power{On: c.boots[m.Name] != nil, Failure: c.failures[m.Name]}
	}
	return power
}

func (c *cluster) target(p provision.Publish) (netip.Addr, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.Target(p)
}

// close cuts every machine, and frees the network.
func (c *cluster) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for name := range c.boots {
		c.cut(name)
	}
	return c.provider.Close()
}
