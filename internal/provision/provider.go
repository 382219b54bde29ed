package provision

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
)

// Provider runs machines on a network of its own. Only Dial and the methods of
// an Instance are called concurrently.
type Provider interface {
	// Start powers a machine on, with a blank disk if it has none.
	Start(m Machine, console *os.File) (Instance, error)
	// Rewire makes the network match the machines' addresses and partitions.
	Rewire(machines []Machine) error
	// Dial connects from the gateway, which no partition cuts off.
	Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	// Close frees the network, once every machine is off.
	Close() error
}

// Timekeeper is a Provider whose machines have clocks of their own, and whose gateway serves NTP.
type Timekeeper interface {
	SetNTP(on bool)
}

// Instance is a machine from power on to power off.
type Instance interface {
	// Wait returns once the machine is off and holds nothing on the host. It
	// returns nil after a clean shutdown. It is called once.
	Wait() error
	// Cut takes the power away.
	Cut() error
	// PressButton asks the machine to shut down.
	PressButton() error
}

// ErrReboot is how Wait says that the machine wants to be started again.
var ErrReboot = errors.New("the machine is rebooting")
