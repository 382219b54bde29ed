package supervisor

import (
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/provision"
)

var errHostClock = errors.New("nodes in namespaces share the host's clock; to try another, create a cluster with --provider qemu")

func (c *cluster) setNTP(on bool) error {
	keeper, ok := c.provider.(provision.Timekeeper)
	if !ok {
		return errHostClock
	}
	err := c.edit(func(s *provision.State) error {
		s.NoNTP = !on
		return nil
	})
	keeper.SetNTP(!c.state.NoNTP)
	return err
}

// setRTC carries out that part of an OpOn.
func (c *cluster) setRTC(r Request) error {
	if r.RTC == nil {
		return nil
	}
	if _, ok := c.provider.(provision.Timekeeper); !ok {
		return errHostClock
	}
	if c.boots[r.Name] != nil {
		return fmt.Errorf("%s is on, and takes a new date only at power on; first run: osctl cluster power %[1]s cut", r.Name)
	}
	return c.edit(func(s *provision.State) error {
		m, err := s.Machine(r.Name)
		if err == nil {
			m.RTC = *r.RTC
		}
		return err
	})
}
