package qemu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/internal/provision/usernet"
)

const logName = "qemu.log"

// machine is a running QEMU. A reboot happens inside it.
type machine struct {
	process *os.Process
	exited  <-chan error
	port    *usernet.Port
	qmp     string
	log     string
	stopTPM func()
}

// Start leaves the console file to QEMU, which opens it by name.
func (p *provider) Start(m provision.Machine, _ *os.File) (provision.Instance, error) {
	if err := p.ensureDisk(m.Name); err != nil {
		return nil, err
	}
	args, err := p.args(m)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(emulator, args...)
	cmd.Dir = p.dir.Machines(m.Name)
	if p.accel == TCG {
		// A fifth of the time goes on looking up translated code, all over QEMU's heap.
		cmd.Env = append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1")
	}
	vm := &machine{qmp: p.dir.Machines(m.Name, qmpSocket), log: p.dir.Machines(m.Name, logName)}
	extra, err := p.newExtraCables()
	if err != nil {
		return nil, err
	}
	defer extra.handOver()
	for _, cable := range extra.ours {
		go p.network.Attach(m.ID).Carry(cable)
	}
	cmd.ExtraFiles = extra.theirs
	if vm.stopTPM, err = p.startTPM(m.Name); err != nil {
		return nil, err
	}
	cable, err := vm.start(cmd)
	if err != nil {
		vm.stopTPM()
		return nil, err
	}
	vm.port = p.network.Attach(m.ID)
	go vm.port.Carry(cable)
	// QEMU answers once it has accepted every option and opened every file.
	if err := qmp(vm.qmp, "query-status"); err != nil {
		return nil, cmp.Or(vm.Cut(), vm.Wait(), err)
	}
	return vm, nil
}

// start runs cmd, and returns our end of its network cable.
func (vm *machine) start(cmd *exec.Cmd) (net.Conn, error) {
	log, err := os.Create(vm.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	monitor, err := listenFile(vm.qmp)
	if err != nil {
		return nil, err
	}
	defer func() { _ = monitor.Close() }()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()

	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, append([]*os.File{theirs, monitor}, cmd.ExtraFiles...)
	if vm.exited, err = provision.StartChild(cmd); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	vm.process = cmd.Process
	return ours, nil
}

// listenFile opens a socket for QEMU, so that it can be dialled before QEMU is up.
func listenFile(path string) (*os.File, error) {
	listener, err := localnet.ListenSocket(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	return listener.(*net.UnixListener).File()
}

func (vm *machine) Wait() error {
	err := <-vm.exited
	vm.port.Detach()
	vm.stopTPM()
	if err != nil {
		// The log only adds detail.
		said, _ := os.ReadFile(vm.log)
		return fmt.Errorf("QEMU ended (%w): %s", err, bytes.TrimSpace(said))
	}
	return nil
}

func (vm *machine) Cut() error {
	if err := vm.process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (vm *machine) PressButton() error { return qmp(vm.qmp, "system_powerdown") }
