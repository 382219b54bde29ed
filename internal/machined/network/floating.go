package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/neighbour"
)

// MaxFloat is the longest that the kernel keeps a floating address unasked. It
// so goes even if machined has crashed or hangs.
const MaxFloat = 5 * time.Second

// floats knows a floating address by its shape, which outlasts machined and the settings.
func floats(addr netlink.Addr) bool {
	return toPrefix(addr.IPNet).IsSingleIP() && addr.Flags&unix.IFA_F_PERMANENT == 0 &&
		addr.PreferedLft == 0 && time.Duration(addr.ValidLft)*time.Second <= MaxFloat
}

// notARenewal spares the controllers a pass for every renewal of a floating address.
func notARenewal(message []byte) bool {
	const header = unix.SizeofNlMsghdr
	if len(message) < header+unix.SizeofIfAddrmsg || binary.NativeEndian.Uint16(message[4:]) != unix.RTM_NEWADDR {
		return true
	}
	family, length, flags := message[header], message[header+1], message[header+2]
	lone := length == 128 || (length == 32 && family == unix.AF_INET)
	return !lone || flags&(unix.IFA_F_DEPRECATED|unix.IFA_F_PERMANENT) != unix.IFA_F_DEPRECATED
}

// Floating is an address that machines hold in turn, on this node's link to its subnet.
type Floating struct {
	addr netip.Addr
	link netlink.Link
	// present is set if the link had it when it was located.
	present bool
}

// Locate finds the link for addr. setting is its name in the cluster file, for the waits.
func Locate(setting string, addr netip.Addr) (Floating, error) {
	link, err := neighbour.LinkTo(addr)
	present := errors.Is(err, neighbour.ErrOwn)
	if present {
		link, err = floatsOn(setting, addr)
	}
	if errors.Is(err, neighbour.ErrNoLink) {
		err = wait.For("a link with a carrier on the subnet of %s %s; give that setting an address in a subnet that all control planes are on", setting, addr)
	}
	return Floating{addr: addr, link: link, present: present}, err
}

// floatsOn returns the link that has addr as a floating address.
func floatsOn(setting string, addr netip.Addr) (netlink.Link, error) {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	switch i := slices.IndexFunc(addrs, func(a netlink.Addr) bool { return toAddr(a.IP) == addr }); {
	case i < 0:
		return nil, wait.For("%s %s to leave this node's routes", setting, addr)
	case !floats(addrs[i]):
		return nil, wait.Fault("%s %s is already an address of this node; choose one that nothing else has.", setting, addr)
	default:
		return neighbour.LinkAt(addrs[i].LinkIndex)
	}
}

// Link returns the kernel's name of the link.
func (f Floating) Link() string { return f.link.Attrs().Name }

// Probe returns the MAC address of another machine that has the address, or nil.
// It asks only if this node does not have it.
func (f Floating) Probe() (net.HardwareAddr, error) {
	if f.present {
		return nil, nil
	}
	return neighbour.Probe(f.link, f.addr)
}

// Hold has the link answer for the address until then, and tells the neighbours.
func (f Floating) Hold(until time.Time) error {
	link, err := netlink.LinkByIndex(f.link.Attrs().Index)
	if err != nil {
		return linkError(f.link, err)
	}
	if !hasCarrier(link) {
		return fmt.Errorf("link %s has no carrier", f.Link())
	}
	// With no preferred lifetime and no subnet, it is never the source of the node's own connections.
	addr := &netlink.Addr{
		IPNet: toIPNet(f.prefix()), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
		ValidLft: max(1, int(min(time.Until(until), MaxFloat).Round(time.Second).Seconds())),
	}
	if err := netlink.AddrReplace(link, addr); err != nil {
		return linkError(link, err)
	}
	return linkError(link, neighbour.Announce(link, f.addr))
}

// Drop takes the address off the link, and resets its connections so that clients dial again.
func (f Floating) Drop() error {
	if err := dropAddress(f.link, f.prefix(), nil); !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}

func (f Floating) prefix() netip.Prefix { return netip.PrefixFrom(f.addr, f.addr.BitLen()) }
