package supervisor

import (
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/provision"
)

// The operations on the cable of card NIC of machine Name. A machine that is powered on has them all plugged in.
const (
	OpLinkUp   Op = "link-up"
	OpLinkDown Op = "link-down"
)

func (c *cluster) setLink(r Request) error {
	b := c.boots[r.Name]
	if b == nil {
		return fmt.Errorf("%s is off; first run: osctl cluster power %[1]s on", r.Name)
	}
	machine, ok := b.Instance.(provision.Cabled)
	if !ok {
		return errors.New("only the qemu provider can pull a cable; to cut a machine off, run: osctl cluster partition NODE")
	}
	if nics := max(c.state.NICs, 1); r.NIC < 1 || r.NIC > nics {
		return fmt.Errorf("%s has no card %d, as it has %d; create the cluster with --nics", r.Name, r.NIC, nics)
	}
	return machine.SetLink(r.NIC, r.Op == OpLinkUp)
}
