package namespace

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const threadNetns = "/proc/thread-self/ns/net"

// netns is a network namespace with no name. It lasts while its file is open,
// or a process or socket is in it.
type netns struct {
	file *os.File
	// links talks to this namespace from any thread.
	links *netlink.Handle
}

// newNetns makes a namespace with only its loopback link, which is up.
func newNetns(router bool) (*netns, error) {
	ns := new(netns)
	err := onThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if ns.file, err = os.Open(threadNetns); err != nil {
			return err
		}
		if ns.links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		if _, err := ns.up("lo", nil); err != nil {
			return err
		}
		return tune(router)
	})
	if err != nil {
		return nil, errors.Join(err, ns.close())
	}
	return ns, nil
}

// tune sets the sysctls of the network namespace that this thread is in.
func tune(router bool) error {
	// Addresses are ours to hand out, so probing for duplicates would only cost seconds.
	settings := map[string]string{"ipv6/conf/default/accept_dad": "0"}
	if router {
		settings["ipv4/ip_forward"] = "1"
		settings["ipv6/conf/all/forwarding"] = "1"
	}
	for name, value := range settings {
		// A kernel may have no IPv6.
		if err := writeControl("/proc/sys/net", name, value); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (ns *netns) fd() int { return int(ns.file.Fd()) }

// do runs f in the namespace. Sockets that f opens stay there; goroutines that it starts do not.
func (ns *netns) do(f func() error) error {
	return onThread(func() error { return unix.Setns(ns.fd(), unix.CLONE_NEWNET) }, f)
}

// onThread runs f on a thread that move has taken to another network namespace.
func onThread(move, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNetns)
		if err == nil {
			if err = move(); err == nil {
				err = f()
			}
			// A thread that cannot go home stays locked, and so ends with this goroutine.
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
			_ = home.Close()
		}
		result <- err
	}()
	return <-result
}

func (ns *netns) close() error {
	if ns == nil || ns.file == nil {
		return nil
	}
	if ns.links != nil {
		ns.links.Close()
	}
	return ns.file.Close()
}

// veth joins a new link here to a new link in peer.
func (ns *netns) veth(name string, peer *netns, peerName string, peerMAC net.HardwareAddr) error {
	veth := netlink.NewVeth(linkAttrs(name))
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = peerName, peerMAC, netlink.NsFd(peer.fd())
	if err := ns.links.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth pair: %w", err)
	}
	return nil
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// up brings a link up with addresses, and a default route through each gateway.
func (ns *netns) up(name string, addresses []netip.Prefix, gateways ...netip.Prefix) (netlink.Link, error) {
	link, err := ns.links.LinkByName(name)
	if err != nil {
		return nil, err
	}
	if err := ns.links.LinkSetUp(link); err != nil {
		return nil, err
	}
	for _, address := range addresses {
		if err := ns.links.AddrReplace(link, &netlink.Addr{IPNet: ipNet(address), Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, fmt.Errorf("add address %s: %w", address, err)
		}
	}
	for _, gateway := range gateways {
		if err := ns.links.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.Addr().AsSlice()}); err != nil {
			return nil, fmt.Errorf("add a route through %s: %w", gateway.Addr(), err)
		}
	}
	return link, nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
