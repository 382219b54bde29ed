package qemu

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/keelson-os/keelson/internal/provision"
)

// firstExtraFD is the descriptor of the second card. The others follow it.
const firstExtraFD = 5

func netdevID(n int) string {
	if n == 1 {
		return "net"
	}
	return fmt.Sprint("net", n)
}

// extraNICArgs adds the cards after the first. They take the PCI slots from 16 on,
// so that their paths do not depend on the other devices.
func (p *provider) extraNICArgs(m provision.Machine) (args []string) {
	for n := 2; n <= p.nics; n++ {
		args = append(args,
			"-netdev", fmt.Sprintf("socket,id=%s,fd=%d", netdevID(n), firstExtraFD+n-2),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,romfile=,mac=%s,addr=%#x", netdevID(n), m.NICMAC(n), 16+n-2))
	}
	return args
}

// extraCables are those of the cards after the first.
type extraCables struct {
	ours   []net.Conn
	theirs []*os.File
}

func (p *provider) newExtraCables() (cables extraCables, err error) {
	for n := 2; n <= p.nics; n++ {
		ours, theirs, err := socketPair()
		if err != nil {
			cables.handOver()
			for _, conn := range cables.ours {
				err = errors.Join(err, conn.Close())
			}
			return extraCables{}, err
		}
		cables.ours, cables.theirs = append(cables.ours, ours), append(cables.theirs, theirs)
	}
	return cables, nil
}

// handOver leaves the far ends to QEMU. A port that carries a cable so ends with QEMU, or at once if that never ran.
func (c extraCables) handOver() {
	for _, file := range c.theirs {
		_ = file.Close() // Nothing was written to it.
	}
}

// SetLink implements provision.Cabled.
func (vm *machine) SetLink(n int, up bool) error {
	return qmpWith(vm.qmp, "set_link", fmt.Sprintf(`{"name":%q,"up":%t}`, netdevID(n), up))
}
