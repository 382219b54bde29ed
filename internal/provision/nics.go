package provision

import "net"

// MaxNICs is how many network cards a machine may have.
const MaxNICs = 8

// NICMAC returns the hardware address of a machine's nth card, from 1.
func (m Machine) NICMAC(n int) net.HardwareAddr {
	mac := m.MAC()
	mac[4] = byte(n - 1)
	return mac
}

// Cabled is an Instance whose cables can be pulled.
type Cabled interface {
	// SetLink gives the nth card, from 1, its carrier, or takes it away.
	SetLink(n int, up bool) error
}
