package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var rack = []card{
	{"eth0", "02:00:00:00:00:0a", "igb", "0000:01:00.0"},
	{"eth1", "02:00:00:00:00:0b", "ixgbe", "0000:03:00.0"},
	{"eth2", "02:00:00:00:00:0c", "ixgbe", "0000:03:00.1"},
}

const stack = `vms: {bridge: {members: [v]}}, v: {vlan: {id: 7, link: bond}}, bond: {bond: {mode: lacp, members: [x]}, mtu: 9000}, x: {match: {driver: ixgbe}}`

func parseLinks(t *testing.T, links string) config.Links {
	t.Helper()
	c, err := config.Parse("cluster.yaml", []byte("name: lab\nnodes: {cp1: {address: 192.0.2.11, links: {"+links+"}}}"))
	must(t, err)
	return c.Nodes["cp1"].Links
}

func summary(ps plans) string {
	var words []string
	for _, p := range ps {
		word := p.name + "=" + p.setting
		if p.lower != nil {
			word += fmt.Sprint(p.lower, p.mac[15:], "/", p.mtu)
		}
		if p.auto.DHCP4 {
			word += "+dhcp"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestPlanLinks(t *testing.T) {
	const static, untouched = "addresses: [192.0.2.11/24]", "eth0=+dhcp eth1=+dhcp eth2=+dhcp"
	for name, c := range map[string]struct {
		links, want, fault string
		held               map[string]string
	}{
		"none":                  {want: untouched},
		"by MAC":                {links: "a: {match: {mac: 02-00-00-00-00-0B}, " + static + "}", want: "eth0=+dhcp eth1=a eth2=+dhcp"},
		"by a short path":       {links: `a: {match: {pci: "03:00.1"}}`, want: "eth0=+dhcp eth1=+dhcp eth2=a+dhcp"},
		"a driver has the rest": {links: `a: {match: {driver: ixgbe}, dhcp4: false}, b: {match: {pci: "03:00.0"}}`, want: "eth0=+dhcp eth1=b+dhcp eth2=a"},
		"all must fit":          {links: `a: {match: {driver: igb, pci: "03:00.0"}}`, want: untouched, fault: "links.a matches no card that is free; the node has [eth0 (02:00:00:00:00:0a, igb, 0000:01:00.0)"},
		"ambiguous":             {links: "a: {match: {driver: ixgbe}, " + static + "}", want: untouched, fault: "must be one card"},
		"ambiguous only now":    {links: "a: {match: {driver: ixgbe}, " + static + "}", held: map[string]string{"eth2": "a"}, want: "eth0=+dhcp eth1=+dhcp eth2=a", fault: "must be one card"},
		"a stack":               {links: stack, want: "eth0=+dhcp eth1=x eth2=x bond=bond[eth1 eth2]0b/9000 v=v[bond]0b/9000 vms=vms[v]0b/9000+dhcp"},
		"a stack on nothing":    {links: strings.Replace(stack, "ixgbe", "ice", 1), want: untouched, fault: "links.x matches no card"},
		"a bond short of a card": {
			links: "a: {match: {driver: ice}}, b: {match: {driver: igb}}, c: {bond: {mode: active-backup, members: [a, b], primary: a}}",
			want:  "eth0=b eth1=+dhcp eth2=+dhcp c=c[eth0]0a/0+dhcp", fault: "links.a matches no card",
		},
	} {
		ps, faults := planLinks(parseLinks(t, c.links), rack, c.held)
		if got := summary(ps); got != c.want || (len(faults) == 0) != (c.fault == "") || !strings.Contains(fmt.Sprint(errors.Join(faults...)), c.fault) {
			t.Errorf("%s: got %s, %v", name, got, faults)
		}
	}
}

func TestOnlyWhatALinkIsMadeOfChangesItsShape(t *testing.T) {
	shape := shapeOf(parseLinks(t, stack), "vms")
	for edit, changes := range map[[2]string]bool{
		{"9000", "1500"}: false, {"[v]}", "[v]}, addresses: [192.0.2.11/24]"}: false,
		{"id: 7", "id: 8"}: true, {"lacp", "active-backup"}: true, {"ixgbe", "igb"}: true,
	} {
		if got := shapeOf(parseLinks(t, strings.Replace(stack, edit[0], edit[1], 1)), "vms") != shape; got != changes {
			t.Errorf("%v changes the shape: %t", edit, got)
		}
	}
}

func TestEveryCardIsPlannedOnceAndBeforeWhatStandsOnIt(t *testing.T) {
	links := parseLinks(t, stack+`, lan: {match: {pci: "03:00.1"}, addresses: [192.0.2.11/24]}, any: {match: {driver: igb}}, w: {vlan: {id: 1, link: any}}`)
	rapid.Check(t, func(t *rapid.T) {
		cards := rapid.SliceOfDistinct(rapid.SampledFrom(rack), func(c card) string { return c.name }).Draw(t, "cards")
		ps, _ := planLinks(links, cards, nil)
		var seen []string
		held := map[string]string{}
		for _, p := range ps {
			if slices.Contains(seen, p.name) || slices.ContainsFunc(p.lower, func(name string) bool { return !slices.Contains(seen, name) }) {
				t.Fatalf("%s is out of place in %s", p.name, summary(ps))
			}
			seen, held[p.name] = append(seen, p.name), p.setting
		}
		again, _ := planLinks(links, cards, held)
		if slices.ContainsFunc(cards, func(c card) bool { return !slices.Contains(seen, c.name) }) || !reflect.DeepEqual(ps, again) {
			t.Fatalf("planned %s, and then %s", summary(ps), summary(again))
		}
	})
}

func TestDescribeCard(t *testing.T) {
	sysfs, device := t.TempDir(), "devices/pci0000:00/0000:00:1c.0/0000:03:00.1/virtio2"
	must(t, os.MkdirAll(filepath.Join(sysfs, device, "net/eth1"), 0o755))
	for link, target := range map[string]string{"eth1": device + "/net/eth1", device + "/net/eth1/device": "../..", device + "/driver": "../bus/virtio/drivers/virtio_net"} {
		must(t, os.Symlink(target, filepath.Join(sysfs, link)))
	}
	bonded := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth1", HardwareAddr: []byte{2, 0, 0, 0, 0, 1}, PermHWAddr: []byte{2, 0, 0, 0, 0, 2}}}
	if got := describeCard(sysfs, bonded); got != (card{"eth1", "02:00:00:00:00:02", "virtio_net", "0000:03:00.1"}) {
		t.Errorf("got %v", got)
	}
}

func TestDescribeBondAndVLAN(t *testing.T) {
	s := survey{byName: map[string]netlink.Link{}}
	for i, name := range []string{"eth0", "eth1", "eth2", "bond"} {
		s.byName[name] = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 10 + i}}
	}
	ps, _ := planLinks(parseLinks(t, stack+", y: {match: {driver: igb}}, backup: {bond: {mode: active-backup, members: [y], primary: y}}"), rack, nil)
	made := func(name string) netlink.Link {
		link, err := describe(s, ps.named(name))
		must(t, err)
		return link
	}
	lacp, backup, vlan := made("bond").(*netlink.Bond), made("backup").(*netlink.Bond), made("v").(*netlink.Vlan)
	got := fmt.Sprintln(lacp.Mode, lacp.LacpRate, lacp.XmitHashPolicy, lacp.Miimon, lacp.HardwareAddr, backup.Mode, backup.Primary, vlan.VlanId, vlan.ParentIndex)
	if got != "802.3ad slow layer2+3 100 02:00:00:00:00:0b active-backup 10 7 13\n" {
		t.Errorf("got %s", got)
	}
}
