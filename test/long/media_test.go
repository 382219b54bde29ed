package long

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	// emptyMachine leaves the machine of docs/virtual-machines.md with nothing to boot.
	emptyMachine = "qemu-img create -q -f qcow2 cp1.qcow2 5G && cp /usr/share/OVMF/OVMF_VARS_4M.fd cp1.vars && truncate -s 1M cp1.iso"
	withStick    = "-drive if=none,id=stick,format=raw,file=stick -device qemu-xhci -device usb-storage,drive=stick,bootindex=1"
)

func (vm *documentedVM) runBareMetal(words string) string {
	vm.t.Helper()
	return vm.Shell(harness.DocCommands(vm.t, "bare-metal.md", words), append(vm.env, "STICK=stick")...)
}

func prepareBareMetal(t *testing.T) *documentedVM {
	vm := planDocumentedVM(t, false)
	vm.runBareMetal("osctl init")
	vm.EditNode("cp1", func(n *config.Node) { n.Roles = config.Roles{config.RoleEtcd} })
	vm.Shell(emptyMachine)
	return vm
}

func TestBareMetalPage(t *testing.T) {
	t.Run("Stick", func(t *testing.T) {
		vm := prepareBareMetal(t)
		vm.runBareMetal("dd if=")
		vm.start(withStick)
		vm.waitConsole(`health +blank`)
		vm.Must(harness.Match(`(?s)"/dev/vda".*"empty".*virtio_net`, vm.runBareMetal("osctl get disks")))
		vm.runBareMetal("osctl apply-config")
		vm.WaitVoters("cp1")
	})
	t.Run("Unattended", func(t *testing.T) {
		vm := prepareBareMetal(t)
		vm.Shell("cp " + harness.Artifact(t, "keelson-amd64.iso") + " stick && osctl render cp1 --format nocloud > cp1.iso")
		vm.start(withStick)
		vm.waitReadyUnasked()
	})
	t.Run("StaticAddress", func(t *testing.T) {
		vm := prepareBareMetal(t)
		// DHCP would give the same address, but on a /24.
		address := netip.MustParsePrefix(guestAddress + "/23")
		vm.EditNode("cp1", func(n *config.Node) {
			n.Links = config.Links{"lan": {Match: config.LinkMatch{Driver: "virtio_net"}, Addresses: []config.LinkAddress{{Prefix: address}}}}
		})
		vm.Shell("rm cp1.iso")
		vm.runBareMetal("--node cp1")
		vm.Shell("mv cp1.iso stick && truncate -s 1M cp1.iso")
		vm.start(withStick)
		vm.waitConsole(`health +blank`)
		if link := harness.Get[resources.LinkStatus](vm.Cluster, "cp1", "links")["eth0"]; len(link.Addresses) != 1 || link.Addresses[0] != address {
			t.Errorf("the blank node has %+v; want only %s", link, address)
		}
		vm.Apply()
		vm.WaitVoters("cp1")
	})
	t.Run("Disk", func(t *testing.T) {
		vm := prepareBareMetal(t)
		vm.Shell("rm cp1.qcow2 && osctl image qcow2 cp1.qcow2 && osctl image raw && qemu-img check cp1.qcow2 && qemu-img compare cp1.qcow2 lab.raw")
		vm.start()
		vm.Apply()
		vm.WaitVoters("cp1")
	})
}
