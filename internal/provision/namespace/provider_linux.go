package namespace

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/provision"
)

// Check reports why this host cannot run nodes from the unpacked root.
func Check(root string) error {
	if os.Geteuid() != 0 {
		return errors.New("the namespace provider needs root; run it with sudo, or use --provider qemu")
	}
	if _, err := os.Stat(filepath.Join(root, layout.Init)); err != nil {
		return fmt.Errorf("%s is not an unpacked root, as it has no %s; build one with: make root", root, layout.Init)
	}
	_, err := findHierarchies()
	return err
}

type provider struct {
	dir     provision.Dir
	root    string
	family  provision.Family
	cgroups cgroups
	hub     *hub
}

// New makes the cluster's network and cgroups.
func New(dir provision.Dir, state *provision.State) (provision.Provider, error) {
	if err := errors.Join(Check(state.Image), Clean(dir)); err != nil {
		return nil, err
	}
	groups, err := createClusterCgroups(dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make cgroups: %w", err), Clean(dir))
	}
	hub, err := newHub(state)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the cluster's network: %w", err), Clean(dir))
	}
	return &provider{dir: dir, root: state.Image, family: state.Family, cgroups: groups, hub: hub}, nil
}

func (p *provider) Rewire(machines []provision.Machine) error { return p.hub.rewire(machines) }

func (p *provider) Dial(ctx context.Context, addr netip.AddrPort) (conn net.Conn, err error) {
	err = p.hub.ns.do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", addr.String())
		return err
	})
	return conn, err
}

func (p *provider) Close() error { return errors.Join(p.hub.close(), p.cgroups.remove()) }

func (p *provider) Start(m provision.Machine, console *os.File) (provision.Instance, error) {
	cable, err := p.hub.plug(m)
	if err != nil {
		return nil, fmt.Errorf("connect it to the network: %w", err)
	}
	n := &node{cable: cable, cgroups: p.cgroups.child("node-" + m.Name)}
	if err = n.cgroups.create(); err == nil {
		err = n.start(console, spec{
			Name:       m.Name,
			Root:       p.root,
			Disk:       p.dir.Disk(provision.Namespace, m.Name),
			Seeds:      p.dir.Seeds(m.Name),
			Nameserver: p.family.Gateways()[0].Addr(),
			OwnsCard:   p.hub.leasing(m),
			Cgroups:    n.cgroups,
		})
	}
	if err != nil {
		return nil, errors.Join(err, n.release())
	}
	return n, nil
}

// node is a running init, and what it holds on the host.
type node struct {
	cable   *cable
	cgroups cgroups
	init    *os.Process
	exited  <-chan error
}

// start returns once Enter has become init.
func (n *node) start(console *os.File, s spec) error {
	input, err := json.Marshal(s)
	if err != nil {
		return err
	}
	failure, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = failure.Close() }()
	// This path still leads to our own program after a rebuild has replaced it.
	cmd := exec.Command("/proc/self/exe", "cluster", EnterCommand)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), console, console
	cmd.ExtraFiles = []*os.File{n.cable.node.file, report}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Setsid: true}
	n.exited, err = provision.StartChild(cmd)
	if err := errors.Join(err, report.Close()); err != nil {
		return err
	}
	n.init = cmd.Process
	if cause, _ := io.ReadAll(failure); len(cause) > 0 {
		return errors.Join(errors.New(string(cause)), <-n.exited)
	}
	return nil
}

func (n *node) Wait() error {
	err := <-n.exited
	if releaseErr := n.release(); releaseErr != nil {
		return releaseErr
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == layout.ExitReboot {
		return provision.ErrReboot
	}
	if err != nil {
		return fmt.Errorf("init ended: %w", err)
	}
	return nil
}

func (n *node) release() error { return errors.Join(n.cable.close(), n.cgroups.remove()) }

func (n *node) Cut() error {
	// The kernel closes the sockets of the dying, and a machine without power
	// says no such goodbye. So the cable goes first.
	err := n.cable.pull()
	if killErr := n.init.Kill(); !errors.Is(killErr, os.ErrProcessDone) {
		err = errors.Join(err, killErr)
	}
	n.cgroups.thaw()
	return err
}

func (n *node) PressButton() error { return n.init.Signal(syscall.SIGTERM) }
