package local

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	pollInterval = 200 * time.Millisecond
	// knockTimeout is short, as a machine that is not on the network yet says nothing.
	knockTimeout = time.Second
)

// poll calls done until it reports true or fails, or ctx ends.
func poll(ctx context.Context, done func() (bool, error)) error {
	for tick := time.Tick(pollInterval); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
		}
	}
}

// power returns the power of each machine. Without a supervisor, all are off.
func (c *cluster) power(ctx context.Context) (map[string]supervisor.Power, error) {
	power, err := supervisor.Call(ctx, c.dir, supervisor.Request{Op: supervisor.OpStatus})
	if errors.Is(err, localnet.ErrStopped) {
		return nil, nil
	}
	return power, err
}

// whileRunning runs work, and ends it early, with the reason, if one of the machines goes off.
func (c *cluster) whileRunning(ctx context.Context, machines []provision.Machine, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := make(chan error, 1)
	go func() {
		err := poll(ctx, func() (bool, error) { return false, c.checkRunning(ctx, machines) })
		if ctx.Err() == nil {
			stopped <- err
			cancel()
		}
	}()
	err := work(ctx)
	select {
	case reason := <-stopped:
		return reason
	default:
		return err
	}
}

func (c *cluster) checkRunning(ctx context.Context, machines []provision.Machine) error {
	power, err := c.power(ctx)
	if err != nil {
		return err
	}
	for _, m := range machines {
		if p := power[m.Name]; p.Failure != "" {
			return fmt.Errorf("%s stopped: %s%s", m.Name, p.Failure, c.consoleTail(m.Name))
		} else if !p.On {
			return fmt.Errorf("%s went off%s", m.Name, c.consoleTail(m.Name))
		}
	}
	return nil
}

// awaitBoot returns once the machine API of each machine answers. It does not
// wait for those behind NAT, which the host cannot reach.
func (c *cluster) awaitBoot(ctx context.Context, progress *cli.Progress, machines []provision.Machine) error {
	dial, ok := localnet.Dialer(string(c.dir))
	if !ok {
		return provision.ErrNoCluster
	}
	var booting errgroup.Group
	for _, m := range machines {
		if m.NAT {
			continue
		}
		booting.Go(func() error {
			err := poll(ctx, func() (bool, error) {
				step, up := knock(ctx, dial, netip.AddrPortFrom(m.Addresses[0], client.Port))
				if step != "" {
					progress.Step(m.Name, step)
				}
				return up, nil
			})
			if err != nil {
				return fmt.Errorf("%s has not booted: %w%s", m.Name, err, c.consoleTail(m.Name))
			}
			return nil
		})
	}
	return booting.Wait()
}

// knock says how far a machine has booted, if it can tell, and whether its API answers.
func knock(ctx context.Context, dial func(context.Context, string) (net.Conn, error), api netip.AddrPort) (step string, up bool) {
	dialing, cancel := context.WithTimeout(ctx, knockTimeout)
	defer cancel()
	conn, err := dial(dialing, api.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "on the network; starting its API", false
	}
	if err != nil {
		return "", false
	}
	defer func() { _ = conn.Close() }()
	// A node has no certificate to show until it has read its disk. Nothing is
	// sent or believed over this connection, so any certificate will do.
	if tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}}).HandshakeContext(ctx) != nil {
		return "preparing its disk", false
	}
	return "booted", true
}
