// Package nettest gives tests networks of their own.
package nettest

import (
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// InNamespace runs the test again in a network namespace of its own, and reports whether this is that run.
func InNamespace(t *testing.T) bool {
	const marker = "KEELSON_TEST_NETNS"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// Neighbour is a second machine, at the other end of the test's eth0.
type Neighbour struct {
	t     *testing.T
	calls chan func()
}

// NewNeighbour makes one for a test that InNamespace runs. Neither end has an address yet.
func NewNeighbour(t *testing.T) *Neighbour {
	t.Helper()
	n := &Neighbour{t: t, calls: make(chan func())}
	t.Cleanup(func() { close(n.calls) })
	go func() {
		// The thread stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		for call := range n.calls {
			call()
		}
	}()
	home, err := os.Open("/proc/thread-self/ns/net")
	n.must(err)
	noDAD := func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0o644) }
	n.must(noDAD())
	n.must(n.Do(func() error { return unix.Unshare(unix.CLONE_NEWNET) }))
	n.must(n.Do(noDAD))
	n.must(n.Do(func() error {
		veth := netlink.NewVeth(netlink.LinkAttrs{Name: "eth0", Flags: net.FlagUp})
		veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(home.Fd())
		return netlink.LinkAdd(veth)
	}))
	n.must(home.Close())
	for _, name := range []string{"lo", "eth0"} {
		n.must(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}))
	}
	return n
}

// Do runs f on the neighbour. Sockets that f opens stay there; goroutines that it starts do not.
func (n *Neighbour) Do(f func() error) error {
	result := make(chan error)
	n.calls <- func() { result <- f() }
	return <-result
}

func (n *Neighbour) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// AddAddresses puts addresses such as 192.0.2.1/24 on the calling thread's eth0.
func AddAddresses(addresses ...string) error { return change(netlink.AddrAdd, addresses) }

// RemoveAddresses undoes AddAddresses.
func RemoveAddresses(addresses ...string) error { return change(netlink.AddrDel, addresses) }

func change(apply func(netlink.Link, *netlink.Addr) error, addresses []string) error {
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		address.Flags = unix.IFA_F_NODAD
		if err := apply(link, address); err != nil {
			return err
		}
	}
	return nil
}
