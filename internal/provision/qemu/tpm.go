package qemu

import (
	"errors"
	"os"
	"os/exec"

	"github.com/keelson-os/keelson/internal/provision"
)

const (
	tpmProgram = "swtpm"
	// A machine's folder has its TPM's memory, which outlasts a wipe of the disk.
	tpmFolder = "tpm"
	tpmSocket = "tpm.sock"
)

func (p *provider) securityArgs() (args []string) {
	if p.hardware.SecureBoot {
		// Only the firmware's protected mode can then write the keys.
		args = []string{"-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on", "-global", "ICH9-LPC.disable_s3=1"}
	}
	if p.hardware.TPM {
		args = append(args, "-chardev", "socket,id=tpm,path="+tpmSocket, "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm")
	}
	return args
}

// startTPM returns a function that ends the machine's TPM, if it has one.
func (p *provider) startTPM(name string) (stop func(), err error) {
	if !p.hardware.TPM {
		return func() {}, nil
	}
	if err := os.MkdirAll(p.dir.Machines(name, tpmFolder), 0o700); err != nil {
		return nil, err
	}
	socket, err := listenFile(p.dir.Machines(name, tpmSocket))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(tpmProgram, "socket", "--tpm2", "--tpmstate", "dir="+tpmFolder, "--ctrl", "type=unixio,fd=3")
	cmd.Dir, cmd.ExtraFiles = p.dir.Machines(name), []*os.File{socket}
	exited, err := provision.StartChild(cmd)
	if err := errors.Join(err, socket.Close()); err != nil {
		return nil, err
	}
	return func() {
		// QEMU ends it in a clean shutdown.
		_, _ = cmd.Process.Kill(), <-exited
	}, nil
}
