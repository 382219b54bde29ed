package supervisor

import (
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/provision"
)

// setMedium carries out that part of an OpOn.
func (c *cluster) setMedium(r Request) error {
	switch {
	case r.Medium == "":
		return nil
	case c.state.Hardware.Boot == "":
		return errors.New("the machines have no medium; create the cluster with --boot iso")
	case c.boots[r.Name] != nil:
		return fmt.Errorf("%s is on, and its medium moves only at power on; first run: osctl cluster power %[1]s cut", r.Name)
	}
	return c.edit(func(s *provision.State) error {
		m, err := s.Machine(r.Name)
		if err == nil {
			m.Medium = r.Medium
		}
		return err
	})
}
