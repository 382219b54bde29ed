package long

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// guestAddress is the first that QEMU's user networking hands out.
const guestAddress = "10.0.2.15"

// documentedVM is the machine of docs/virtual-machines.md, made by the commands on that page.
type documentedVM struct {
	*harness.Cluster
	t    *testing.T
	env  []string
	qemu *harness.Process
}

func planDocumentedVM(t *testing.T, kubernetes bool) *documentedVM {
	// The ports are fixed, so each machine gets a loopback address of its own.
	address := fmt.Sprintf("127.77.%d.%d", rand.IntN(256), 1+rand.IntN(254))
	vm := &documentedVM{Cluster: harness.Plan(t, harness.Options{QEMU: true}), t: t, env: []string{
		"IMAGE=" + harness.Artifact(t, "keelson-amd64.qcow2"), "ADDRESS=" + address, "RESTRICT=on", "ACCEL=tcg", "CPUS=1",
	}}
	if !kubernetes {
		vm.Patience = 5 * time.Minute
	}
	return vm
}

func prepareDocumentedVM(t *testing.T, roles config.Roles) *documentedVM {
	vm := planDocumentedVM(t, roles.Kubelet())
	vm.run("osctl init")
	vm.EditNode("cp1", func(n *config.Node) { n.Roles = roles })
	vm.run("osctl render")
	return vm
}

func (vm *documentedVM) commands(words string) string {
	return harness.DocCommands(vm.t, "virtual-machines.md", words)
}

func (vm *documentedVM) run(words string) string {
	vm.t.Helper()
	return vm.Shell(vm.commands(words), vm.env...)
}

func (vm *documentedVM) start(moreFlags ...string) {
	vm.t.Helper()
	command := vm.commands("qemu-system-x86_64")
	for _, variable := range []string{"-accel \"${ACCEL:", "-smp \"${CPUS:", "restrict=${RESTRICT:", "hostfwd=tcp:${ADDRESS:"} {
		if !strings.Contains(command, variable) {
			vm.t.Fatalf("the documented command lacks %s, so the test cannot keep it emulated and isolated", variable)
		}
	}
	vm.qemu = vm.StartShell(command+" "+strings.Join(moreFlags, " "), vm.env...)
}

func (vm *documentedVM) waitConsole(words string) {
	vm.t.Helper()
	vm.Eventually("the console to show "+words, func() error {
		if vm.qemu.Exited() {
			vm.t.Fatalf("QEMU ended before the console showed %s", words)
		}
		return harness.Match(words, vm.qemu.Output())
	})
}

func (vm *documentedVM) dial(socket string) (net.Conn, *bufio.Reader) {
	vm.t.Helper()
	conn, err := new(net.Dialer).DialContext(vm.Context(), "unix", filepath.Join(vm.Dir, socket))
	vm.Must(err)
	vm.t.Cleanup(func() { _ = conn.Close() })
	vm.Must(conn.SetDeadline(time.Now().Add(2 * time.Minute)))
	return conn, bufio.NewReader(conn)
}

// tellAgent connects anew for each request, and syncs first, as Proxmox does.
func (vm *documentedVM) tellAgent(request string) (net.Conn, *bufio.Reader) {
	vm.t.Helper()
	conn, r := vm.dial("cp1.agent")
	_, err := fmt.Fprintf(conn, "\xff%s\n%s\n", `{"execute":"guest-sync-delimited","arguments":{"id":7}}`, request)
	vm.Must(err)
	_, err = r.ReadBytes(0xff)
	vm.Must(err)
	line, err := r.ReadString('\n')
	vm.Must(err)
	vm.Must(harness.Match(`^\{"return":7\}`, line))
	return conn, r
}

type agentReply struct {
	Return []struct {
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			IP     string `json:"ip-address"`
			Prefix int    `json:"prefix"`
		} `json:"ip-addresses"`
	} `json:"return"`
	Error struct {
		Class string `json:"class"`
	} `json:"error"`
}

func (vm *documentedVM) askAgent(request string) (reply agentReply) {
	vm.t.Helper()
	conn, r := vm.tellAgent(request)
	vm.Must(json.NewDecoder(r).Decode(&reply))
	vm.Must(conn.Close())
	return reply
}

func (vm *documentedVM) checkAgentReportsAndShutsDown() {
	vm.t.Helper()
	links := vm.askAgent(`{"execute":"guest-network-get-interfaces"}`).Return
	if got, want := fmt.Sprint(links), "[{52:54:00:12:34:56 [{"+guestAddress+" 24}]}]"; got != want {
		vm.t.Errorf("the agent reports %s; want %s", got, want)
	}
	if reply := vm.askAgent(`{"execute":"guest-exec","arguments":{"path":"/usr/bin/kube"}}`); reply.Error.Class != "CommandNotFound" {
		vm.t.Errorf("guest-exec got %+v", reply)
	}
	seen := len(vm.qemu.Output())
	vm.tellAgent(`{"execute":"guest-shutdown"}`)
	vm.qemu.Wait()
	console := vm.qemu.Output()[seen:]
	vm.Must(harness.Match(`reboot: Power down`, console))
	if regexp.MustCompile(`going on|without it|cannot unmount|cannot be killed`).MatchString(console) {
		vm.t.Errorf("the shutdown was not clean:\n%s", console)
	}
}

// waitReadyUnasked goes by the console, so that no call reaches the node before it is ready.
func (vm *documentedVM) waitReadyUnasked() {
	vm.t.Helper()
	vm.waitConsole(`node +cp1 of cluster lab .*\s+addresses +` + guestAddress + `\s+health +ready`)
	vm.WaitVoters("cp1")
}

func TestUnattended(t *testing.T) {
	t.Run("EtcdOnly", func(t *testing.T) {
		vm := prepareDocumentedVM(t, config.Roles{config.RoleEtcd})
		vm.start()
		vm.waitReadyUnasked()
		vm.checkAgentReportsAndShutsDown()
	})
	t.Run("AllRoles", func(t *testing.T) {
		vm := prepareDocumentedVM(t, config.AllRoles())
		vm.start()
		vm.waitReadyUnasked()
		vm.Must(harness.Match(`(?m)^cp1 +Ready `, vm.run("get nodes")))
		vm.checkAgentReportsAndShutsDown()
	})
}

// The node has a cloud-config in its SATA drive and a FAT volume with a script as
// a virtio disk. Its bundle comes later, as a config drive in a SCSI drive.
func TestForeignUserDataLeavesTheNodeBlank(t *testing.T) {
	vm := prepareDocumentedVM(t, config.Roles{config.RoleEtcd})
	vm.Shell(`
		printf '#cloud-config\npassword: hunter2\n' > user-data
		genisoimage -quiet -iso-level 3 -R -V cidata -o cp1.iso user-data
		printf '#!/bin/sh\necho hunter2\n' > user-data
		mkfs.vfat -C -n CIDATA script.img 128
		mcopy -i script.img user-data ::
		mkdir -p drive/openstack/latest
		osctl render cp1 --format bundle > drive/openstack/latest/user_data
		genisoimage -quiet -J -r -V config-2 -o drive.iso drive`)
	vm.start("-drive if=virtio,format=raw,readonly=on,file=script.img",
		"-device virtio-scsi-pci -drive if=none,id=late,media=cdrom -device scsi-cd,drive=late",
		"-monitor unix:cp1.monitor,server=on,wait=off")
	vm.waitConsole(`claim code +[0-9A-Z]{4}-.*\s+health +blank\s+waiting for .*on sr\d is a cloud-config.*on vd\w is a script`)
	vm.WaitWaiting("cp1", "blank")

	monitor, _ := vm.dial("cp1.monitor")
	_, err := fmt.Fprintln(monitor, "change late drive.iso raw")
	vm.Must(err)
	vm.waitReadyUnasked()
	if words := regexp.MustCompile(`.*(hunter2|I/O error).*`).FindString(vm.qemu.Output()); words != "" {
		t.Errorf("the console shows: %s", words)
	}
}
