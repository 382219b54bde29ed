package network

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func TestFloatingIPv4(t *testing.T) {
	if nettest.InNamespace(t) {
		checkFloating(t, "192.0.2.11/24", "192.0.2.1/24", "192.0.2.10/32", "198.51.100.10")
	}
}

func TestFloatingIPv6(t *testing.T) {
	if nettest.InNamespace(t) {
		checkFloating(t, "2001:db8::11/64", "2001:db8::1/64", "2001:db8::2/128", "2001:db8:1::10")
	}
}

func checkFloating(t *testing.T, own, other, floating, elsewhere string) {
	neighbour := nettest.NewNeighbour(t)
	must(t, nettest.AddAddresses(own))
	must(t, neighbour.Do(func() error { return nettest.AddAddresses(other, floating) }))
	ownIP, otherIP, addr := prefixes(own)[0].Addr(), prefixes(other)[0].Addr(), prefixes(floating)[0].Addr()
	must(t, netlink.RouteAdd(&netlink.Route{Gw: otherIP.AsSlice()}))
	source, do := graphtest.Source(resources.ClaimCode)
	g, _ := graphtest.Run(t, addressController(), source)
	graphtest.Await(t, g, "the link to run", func() bool {
		link, err := netlink.LinkByName("eth0")
		addrs, _ := netlink.AddrList(link, netlink.FAMILY_V6)
		return err == nil && slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.IsLinkLocalUnicast() })
	})

	for wrong, words := range map[netip.Addr]string{ownIP: "already an address of this node", ip(elsewhere): "on the subnet of vip"} {
		if _, err := Locate("vip", wrong); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("%s: got %v, want %q", wrong, err, words)
		}
	}
	f, err := Locate("vip", addr)
	must(t, err)
	var theirs net.HardwareAddr
	must(t, neighbour.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err == nil {
			theirs = link.Attrs().HardwareAddr
		}
		return err
	}))
	graphtest.Await(t, g, "a probe to find the neighbour", func() bool {
		mac, err := f.Probe()
		must(t, err)
		return slices.Equal(mac, theirs)
	})
	must(t, neighbour.Do(func() error { return nettest.RemoveAddresses(floating) }))
	if mac, err := f.Probe(); mac != nil || err != nil {
		t.Fatalf("the probe of a free address found %s, %v", mac, err)
	}

	checkAnnounced(t, g, neighbour, f)
	do(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, identity.ClaimCode{}) })
	graphtest.Await(t, g, "the node's addresses", func() bool { _, ok := resources.Addresses.Get(g); return ok })
	if set, _ := resources.Addresses.Get(g); !slices.Equal(set.All, []netip.Addr{ownIP}) {
		t.Errorf("the node's addresses are %v", set.All)
	}
	if routes, err := netlink.RouteGet(otherIP.AsSlice()); err != nil || toAddr(routes[0].Src) != ownIP {
		t.Errorf("the node's own connections go by %v, %v", routes, err)
	}

	present := func() bool { now, err := Locate("vip", addr); return err == nil && now.present }
	if !present() {
		t.Fatal("a new machined would not find the address")
	}
	if err := f.Drop(); err != nil || present() {
		t.Fatalf("the address was not dropped: %v", err)
	}
	must(t, f.Hold(time.Now().Add(time.Second)))
	graphtest.Await(t, g, "the kernel to drop the address by itself", func() bool { return !present() })
}

// checkAnnounced takes the address, and checks that a neighbour forgets its last holder.
func checkAnnounced(t *testing.T, g *graph.Graph, neighbour *nettest.Neighbour, f Floating) {
	must(t, neighbour.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, IP: f.addr.AsSlice(), HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 9}, State: netlink.NUD_REACHABLE,
		})
	}))
	must(t, f.Hold(time.Now().Add(MaxFloat)))
	graphtest.Await(t, g, "the neighbour to hear of the new holder", func() bool {
		var known []netlink.Neigh
		must(t, neighbour.Do(func() (err error) { known, err = netlink.NeighList(0, netlink.FAMILY_ALL); return err }))
		return slices.ContainsFunc(known, func(n netlink.Neigh) bool {
			return toAddr(n.IP) == f.addr && slices.Equal(n.HardwareAddr, f.link.Attrs().HardwareAddr)
		})
	})
}
