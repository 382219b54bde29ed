package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/resolver"
	"github.com/keelson-os/keelson/internal/provision/usernet"
)

type provider struct {
	dir       provision.Dir
	firmware  firmware
	accel     string
	memoryMiB int
	nics      int
	hardware  provision.Hardware

	network usernet.Switch
	gateway *usernet.Gateway
	stop    context.CancelFunc
}

// New makes the cluster's network.
func New(dir provision.Dir, state *provision.State) (provision.Provider, error) {
	found, err := findFirmware(state.Hardware)
	if err != nil {
		return nil, err
	}
	// The folder may have come from another host.
	if _, _, err := ChooseAccel(state.Accel); err != nil {
		return nil, err
	}
	if err := Clean(dir); err != nil {
		return nil, err
	}
	var gateway provision.Machine
	config := usernet.GatewayConfig{Address: state.Family.Gateways()[0], MAC: gateway.MAC(), Resolver: resolver.New(state.Isolated)}
	if !state.Isolated {
		config.Outside = new(net.Dialer).DialContext
	}
	if config.Netboot, err = netboot(dir, state.Hardware); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &provider{dir: dir, firmware: found, accel: state.Accel, memoryMiB: state.MemoryMiB, nics: state.NICs, hardware: state.Hardware, stop: stop}
	if p.gateway, err = usernet.NewGateway(ctx, p.network.Attach(gateway.ID), config); err != nil {
		stop()
		return nil, err
	}
	p.SetNTP(!state.NoNTP)
	return p, nil
}

func (p *provider) Rewire(machines []provision.Machine) error {
	var gateway provision.Machine
	sides := map[int]int{gateway.ID: usernet.EverySide}
	var leases []usernet.Lease
	for _, m := range machines {
		sides[m.ID] = m.Partition
		leases = append(leases, usernet.Lease{MAC: m.MAC(), Address: m.Addresses[0]})
	}
	p.network.SetSides(sides)
	p.gateway.SetLeases(leases)
	return nil
}

func (p *provider) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return p.gateway.Dial(ctx, addr)
}

func (p *provider) Close() error {
	p.stop()
	return nil
}

// Clean ends the machines that have outlived their supervisor, as they do on
// systems other than Linux.
func Clean(dir provision.Dir) error {
	entries, err := os.ReadDir(dir.Machines())
	for _, entry := range entries {
		socket := dir.Machines(entry.Name(), qmpSocket)
		if !exists(socket) {
			continue
		}
		if quitErr := qmp(socket, "quit"); !gone(quitErr) {
			err = errors.Join(err, quitErr)
		}
	}
	return err
}

// gone reports whether a QMP error means that the machine's process has ended.
func gone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, syscall.EPIPE) || errors.Is(err, io.EOF)
}
