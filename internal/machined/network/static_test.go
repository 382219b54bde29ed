package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const byMAC = `match: {mac: "02:00:00:00:00:0a"}`

// bench is a node whose one card, eth0, is cabled to the link "server". It needs a network namespace of its own.
type bench struct {
	t          *testing.T
	dir        string
	graph      *graph.Graph
	crash      func()
	do         func(func(*graph.Tx))
	generation uint64
}

func newBench(t *testing.T) *bench {
	for key, value := range map[string]string{"ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0", "ipv6/conf/default/accept_dad": "0"} {
		must(t, os.WriteFile("/proc/sys/net/"+key, []byte(value), 0o644))
	}
	must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "server", Flags: net.FlagUp}, PeerName: "eth0", PeerHardwareAddr: []byte{2, 0, 0, 0, 0, 10}}))
	must(t, os.WriteFile("/proc/sys/net/ipv6/conf/server/accept_ra", []byte("0"), 0o644))
	b := &bench{t: t, dir: t.TempDir()}
	b.boot()
	return b
}

func (b *bench) boot() {
	l := &links{dir: b.dir, recordFile: filepath.Join(b.dir, "record"), physical: func(link netlink.Link) bool { return link.Attrs().Name == "eth0" }}
	source, do := graphtest.Source(resources.Settings)
	b.graph, b.crash = graphtest.Run(b.t, l.controller(), addressController(), source)
	b.do = do
}

func (b *bench) set(links string) {
	b.t.Helper()
	b.generation++
	settings := document.Settings{Header: document.Header{Generation: b.generation}, Spec: config.Node{Links: parseLinks(b.t, links)}}
	b.do(func(tx *graph.Tx) { resources.Settings.Set(tx, settings) })
	graphtest.Await(b.t, b.graph, "the links", func() bool {
		applied, _ := resources.LinksApplied.Get(b.graph)
		return applied == b.generation
	})
}

// state lists the published links, and then the kernel's routes but for those of subnets.
func (b *bench) state() string {
	var words []string
	for name, link := range resources.Link.List(b.graph) {
		addresses := slices.SortedFunc(slices.Values(link.Addresses), netip.Prefix.Compare)
		words = append(words, fmt.Sprintf("%s%s/%d%v", name, strings.TrimSuffix("@"+link.Master, "@"), link.MTU, addresses))
	}
	slices.Sort(words)
	// A listing that fails only fails to match.
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, r := range routes {
		if r.Gw != nil || r.Protocol == staticProtocol {
			words = append(words, fmt.Sprintf("%s>%s", toPrefix(r.Dst), strings.TrimPrefix(r.Gw.String(), "<nil>")))
		}
	}
	return strings.Join(words, " ")
}

func (b *bench) expect(want string) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			b.t.Log("the node has", b.state())
		}
	}()
	graphtest.Await(b.t, b.graph, want, func() bool { return b.state() == want })
}

func (b *bench) expectFault(words string) {
	b.t.Helper()
	graphtest.Await(b.t, b.graph, "the fault "+words, func() bool {
		return slices.ContainsFunc(b.graph.Waiting(), func(w graph.Wait) bool { return w.Fault && strings.Contains(w.Reason, words) })
	})
}

func (b *bench) expectReadyAt(addr string) {
	b.t.Helper()
	graphtest.Await(b.t, b.graph, "the node at "+addr, func() bool {
		set, _ := resources.Addresses.Get(b.graph)
		return slices.Contains(set.Node, ip(addr)) && len(b.graph.Waiting()) == 0
	})
}

// connect opens a connection of the node to itself, and returns a check of whether that lives.
func (b *bench) connect(addr string) (lives func() bool) {
	listener, err := net.Listen("tcp", ":0")
	must(b.t, err)
	defer func() { _ = listener.Close() }()
	near, err := net.Dial("tcp", net.JoinHostPort(addr, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)))
	must(b.t, err)
	far, err := listener.Accept()
	must(b.t, err)
	b.t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	return func() bool {
		_, err := far.Write([]byte{1})
		if err != nil && !errors.Is(err, syscall.ECONNABORTED) && !errors.Is(err, syscall.ECONNRESET) {
			b.t.Fatal(err)
		}
		return err == nil
	}
}

func TestFromDHCPToStaticAndBack(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	const leased = "eth0/1500[192.0.2.11/24] 0.0.0.0/0>198.51.100.1"
	b := newBench(t)
	var dhcp dhcpServer
	dhcp.host.Store(11)
	server, err := server4.NewServer("server", &net.UDPAddr{Port: dhcpv4.ServerPort}, dhcp.handle)
	must(t, err)
	go func() { _ = server.Serve() }()
	b.expect(leased)

	lives := b.connect("192.0.2.11")
	b.set("lan: {" + byMAC + ", addresses: [192.0.2.11/24], gateway: 192.0.2.1}")
	b.expect("eth0/1500[192.0.2.11/24] 0.0.0.0/0>192.0.2.1")
	if !lives() {
		t.Error("an address that only became static lost its connections")
	}

	b.set("lan: {" + byMAC + `, mtu: 9000, addresses: [192.0.2.21/24, "2001:db8::21/64"], gateway: 192.0.2.1, routes: [
	  {to: "::/0", via: "fe80::1"}, {to: "2001:db8:1::/48"}, {to: 203.0.113.0/24}, {to: 198.51.100.0/24, via: 192.0.2.2, metric: 5}]}`)
	b.expect("eth0/9000[192.0.2.21/24 2001:db8::21/64] 0.0.0.0/0>192.0.2.1 198.51.100.0/24>192.0.2.2 203.0.113.0/24> 2001:db8:1::/48> ::/0>fe80::1")
	b.expectReadyAt("192.0.2.21")
	if lives() {
		t.Error("a connection outlived its address")
	}

	// Someone else's address, such as a virtual IP, stays whatever becomes of the node's.
	eth0, err := netlink.LinkByName("eth0")
	must(t, err)
	floating := &netlink.Addr{IPNet: toIPNet(prefixes("192.0.2.99/24")[0])}
	must(t, netlink.AddrAdd(eth0, floating))
	lives = b.connect("2001:db8::21")
	b.set("lan: {" + byMAC + ", mtu: 4000, addresses: [192.0.2.22/32], gateway: 203.0.113.1}")
	b.expect("eth0/4000[192.0.2.99/24 192.0.2.22/32] 0.0.0.0/0>203.0.113.1")
	if lives() {
		t.Error("a connection outlived its IPv6 address")
	}
	must(t, netlink.AddrDel(eth0, floating))

	b.set("")
	b.expect(leased)
	b.expectReadyAt("192.0.2.11")
	lives = b.connect("192.0.2.11")
	b.set("lan: {" + byMAC + ", addresses: [192.0.2.21/24]}")
	b.expect("eth0/1500[192.0.2.21/24]")
	if lives() {
		t.Error("a connection outlived its lease")
	}
}

func TestANewMachinedKeepsAndUndoesABridge(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	const bridged = "br0/9000[192.0.2.21/24] eth0@br0/9000[] 0.0.0.0/0>192.0.2.1"
	b := newBench(t)
	b.set("a: {" + byMAC + ", addresses: [192.0.2.21/24]}")
	lives := b.connect("192.0.2.21")
	b.set("a: {" + byMAC + ", mtu: 9000}, br0: {bridge: {members: [a]}, addresses: [192.0.2.21/24], gateway: 192.0.2.1}")
	b.expect(bridged)
	b.expectReadyAt("192.0.2.21")
	set, _ := resources.Addresses.Get(b.graph)
	if status, _ := resources.Link.GetID(b.graph, "br0"); status.MAC != "02:00:00:00:00:0a" || !strings.HasPrefix(set.Uplink, "br0,") || !lives() {
		t.Errorf("the bridge is %+v, and the uplink %q, or its connections ended", status, set.Uplink)
	}

	b.crash()
	b.boot()
	b.expect(bridged)
	b.set("")
	b.expect("eth0/1500[]")
	if _, err := netlink.LinkByName("br0"); err == nil {
		t.Error("the bridge is still there")
	}
}

func TestWhatCannotBeDoneIsAFault(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.set("lan: {match: {driver: igb}, addresses: [192.0.2.21/24]}")
	b.expectFault("links.lan matches no card")
	b.set("a: {" + byMAC + "}, server: {bridge: {members: [a]}, addresses: [192.0.2.21/24]}")
	b.expectFault("links.server: the node has another link of that name")
	b.set("a: {" + byMAC + ", addresses: [192.0.2.21/24]}")
	b.expectReadyAt("192.0.2.21")
	if _, err := netlink.LinkByName("server"); err != nil {
		t.Errorf("someone else's link was removed: %v", err)
	}
}

func TestAStaticAddressIsAnnounced(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	server, err := netlink.LinkByName("server")
	must(t, err)
	// ARP, in the network's byte order on a little-endian machine.
	const arp = 0x0608
	fd, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_DGRAM|syscall.SOCK_NONBLOCK, arp)
	must(t, err)
	must(t, syscall.Bind(fd, &syscall.SockaddrLinklayer{Protocol: arp, Ifindex: server.Attrs().Index}))
	socket := os.NewFile(uintptr(fd), "arp")
	must(t, socket.SetReadDeadline(time.Now().Add(time.Minute)))
	b.set("a: {" + byMAC + ", addresses: [192.0.2.21/24]}")
	packet := make([]byte, 28)
	_, err = socket.Read(packet)
	if got := fmt.Sprintf("%x", packet); err != nil || got != "0001080006040001"+"02000000000a"+"c0000215"+"000000000000"+"c0000215" {
		t.Errorf("got %s, %v", got, err)
	}
}
