package firewall

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// A dropped packet shows only as silence. One that should pass gets far longer.
const (
	silence  = 150 * time.Millisecond
	patience = 30 * time.Second
)

// The neighbour sends from all of these.
var (
	member4, member6     = ip("192.0.2.21"), ip("2001:db8::21")
	outsider4, outsider6 = ip("192.0.2.66"), ip("2001:db8::66")
	pod4, pod6           = ip("10.42.0.5"), ip("fd42::5")
)

// bench is a node with all roles, on a real link.
type bench struct {
	t         *testing.T
	neighbour *nettest.Neighbour
	vxlan     net.PacketConn

	graph     *graph.Graph
	crash     func()
	callers   *Callers
	configure func(firewall bool)
	nodes     func(...netip.Addr)
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, neighbour: nettest.NewNeighbour(t)}
	b.must(nettest.AddAddresses("192.0.2.11/24", "2001:db8::11/64", "10.42.0.1/24", "fd42::1/64"))
	b.must(b.neighbour.Do(func() error {
		return nettest.AddAddresses("192.0.2.21/24", "2001:db8::21/64", "192.0.2.66/24", "2001:db8::66/64", "10.42.0.5/24", "fd42::5/64")
	}))
	for _, port := range []int{2379, 2380, 10250, 6443, 9345} {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		b.must(err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() { _, _ = io.Copy(conn, conn) }()
			}
		}()
	}
	var err error
	b.vxlan, err = net.ListenPacket("udp", fmt.Sprint(":", vxlanPort))
	b.must(err)
	b.boot()
	return b
}

func (b *bench) boot() {
	settings, setSettings := graphtest.Source(resources.Settings)
	modules, setModules := graphtest.Source(resources.Modules)
	nodes, setNodes := graphtest.Source(node.Addresses)
	b.callers = new(Callers)
	b.graph, b.crash = graphtest.Run(b.t, append(Controllers(b.callers), settings, modules, nodes)...)
	b.nodes = func(addresses ...netip.Addr) {
		setNodes(func(tx *graph.Tx) { node.Addresses.Set(tx, addresses) })
		b.await(len(addresses))
	}
	b.configure = func(firewall bool) {
		network := config.DefaultNetwork()
		network.Firewall, network.PodCIDR = &firewall, append(network.PodCIDR, netip.MustParsePrefix("fd42::/56"))
		setSettings(func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{Network: network, Spec: config.Node{Roles: config.AllRoles()}})
		})
		graphtest.Await(b.t, b.graph, "the switch", func() bool { _, on := Enforced.Get(b.graph); return on == firewall })
	}
	setModules(func(tx *graph.Tx) { resources.Modules.Set(tx, struct{}{}) })
	b.configure(true)
}

func (b *bench) await(members int) {
	b.t.Helper()
	graphtest.Await(b.t, b.graph, fmt.Sprint(members, " members"), func() bool { r, _ := Enforced.Get(b.graph); return len(r.Members) == members })
}

func (b *bench) dial(network string, from netip.Addr, port uint16, timeout time.Duration) (conn net.Conn, err error) {
	to, source := ip("192.0.2.11"), netip.AddrPortFrom(from, 0)
	if from.Is6() {
		to = ip("2001:db8::11")
	}
	dialer := net.Dialer{Timeout: timeout, LocalAddr: net.TCPAddrFromAddrPort(source)}
	if network == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source)
	}
	err = b.neighbour.Do(func() error {
		conn, err = dialer.Dial(network, netip.AddrPortFrom(to, port).String())
		return err
	})
	return conn, err
}

func (b *bench) send(from netip.Addr, port uint16, timeout time.Duration) error {
	if port != vxlanPort {
		conn, err := b.dial("tcp", from, port, timeout)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	conn, err := b.dial("udp", from, port, timeout)
	b.must(err)
	_, err = conn.Write([]byte{1})
	b.must(errors.Join(err, conn.Close(), b.vxlan.SetReadDeadline(time.Now().Add(timeout))))
	_, _, err = b.vxlan.ReadFrom(make([]byte, 1))
	return err
}

// reaches checks that of the guarded ports just the open ones answer, and the APIs always.
func (b *bench) reaches(from netip.Addr, open ...uint16) {
	b.t.Helper()
	for _, port := range []uint16{9345, 6443, 2379, 2380, 10250, vxlanPort} {
		if port == 9345 || port == 6443 || slices.Contains(open, port) {
			if err := b.send(from, port, patience); err != nil {
				b.t.Fatalf("%s does not reach port %d: %v", from, port, err)
			}
		} else if err := b.send(from, port, silence); !os.IsTimeout(err) {
			b.t.Errorf("%s got %v from port %d; want silence", from, err, port)
		}
	}
}

var guarded = []uint16{2379, 2380, 10250, vxlanPort}

func TestOnlyMembersGetIn(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.nodes(member4, member6)
	for _, from := range []netip.Addr{member4, member6} {
		b.reaches(from, guarded...)
	}
	for _, from := range []netip.Addr{pod4, pod6} {
		b.reaches(from, 2379, 2380, 10250)
	}
	b.reaches(outsider4)
	b.reaches(outsider6)
	own, err := net.DialTimeout("tcp", "192.0.2.11:2379", patience)
	b.must(err)
	b.must(own.Close())

	nodePort := "add table ip proxy; add chain ip proxy in { type nat hook prerouting priority -100; }; add rule ip proxy in tcp dport 30000 dnat to 192.0.2.11:10250"
	if out, err := exec.CommandContext(t.Context(), "nft", nodePort).CombinedOutput(); err != nil {
		t.Fatalf("nft: %v: %s", err, out)
	}
	b.must(b.send(outsider4, 30000, patience))

	b.callers.Note(peer.Caller{Name: "cp2", Address: outsider4}, "")
	b.await(3)
	b.reaches(outsider4, guarded...)
	b.configure(false)
	b.reaches(outsider6, guarded...)
	b.must(b.send(outsider4, 30000, patience))
}

func TestChangesCutNobodyOff(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	// As many Nodes as Kubernetes allows, in both families.
	crowd := []netip.Addr{member4, member6}
	for v4, v6 := ip("172.16.0.0"), ip("2001:db8:1::"); len(crowd) < 10000; v4, v6 = v4.Next(), v6.Next() {
		crowd = append(crowd, v4, v6)
	}
	b.nodes(crowd...)
	conn, err := b.dial("tcp", member4, 2380, patience)
	b.must(err)

	b.crash()
	b.boot()
	b.await(len(crowd))
	b.reaches(member4, guarded...)

	b.nodes(member6)
	b.reaches(member4)
	_, err = conn.Write([]byte{1})
	b.must(errors.Join(err, conn.SetReadDeadline(time.Now().Add(patience))))
	_, err = conn.Read(make([]byte, 1))
	b.must(err)
}

func TestPodsAreKnownByTheirLinks(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.crash()
	b.must(install(Rules{TCP: guarded[:3], UDP: guarded[3:], PodLinks: foreignPodLinks}))
	b.reaches(outsider4)
	b.must(install(Rules{TCP: guarded[:3], UDP: guarded[3:], PodLinks: []string{"eth"}}))
	b.reaches(outsider4, guarded[:3]...)
}
