package long

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

var localGateway = provision.IPv4.Gateways()[0].Addr()

// kernelLinks are a node's links, by the kernel's names.
type kernelLinks map[string]resources.LinkStatus

// nameOf returns the name of the link that came of a setting.
func (links kernelLinks) nameOf(setting string) string {
	for name, link := range links {
		if link.Setting == setting {
			return name
		}
	}
	return "(no link for " + setting + ")"
}

// holdAlone reports whether the setting's link has the address, and no link has any other.
func (links kernelLinks) holdAlone(setting string, address netip.Addr) bool {
	var all []netip.Prefix
	for _, link := range links {
		all = append(all, link.Addresses...)
	}
	return len(all) == 1 && slices.Contains(links[links.nameOf(setting)].Addresses, netip.PrefixFrom(address, 24))
}

func waitLinks(c *harness.Cluster, node, what string, test func(kernelLinks) bool) {
	c.Eventually(what+" on "+node, func() error {
		links, err := harness.TryGet[resources.LinkStatus](c, node, "links")
		if err == nil && !test(links) {
			return fmt.Errorf("it has %+v", links)
		}
		return err
	})
}

func onSubnet(address netip.Addr) []config.LinkAddress {
	return []config.LinkAddress{{Prefix: netip.PrefixFrom(address, 24)}}
}

func TestBondCarriesAVLAN(t *testing.T) {
	const node = "etcd1"
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Flags: []string{"--nics", "3"}})
	leased, static := c.Machine(node).Address, c.SpareAddress(node, 0)
	cards := harness.Get[resources.LinkStatus](c, node, "links")
	if len(cards) != 3 {
		t.Fatalf("want three cards, got %+v", cards)
	}
	usesMember := func(c *harness.Cluster, member string) {
		waitLinks(c, node, "the bond to use "+member, func(links kernelLinks) bool {
			return links["bond0"].Active == links.nameOf(member) && links["lan"].VLAN == 100 && links.holdAlone("lan", static)
		})
	}

	c.Run(t, "IsSetUpLive", func(_ *testing.T, c *harness.Cluster) {
		c.EditNode(node, func(n *config.Node) {
			n.Address, n.Links = static.String(), config.Links{
				"a":     {Match: config.LinkMatch{MAC: provision.Machine{ID: 1}.NICMAC(1).String()}},
				"b":     {Match: config.LinkMatch{PCI: "0000:00:10.0"}},
				"bond0": {Bond: config.Bond{Mode: config.BondActiveBackup, Members: []string{"a", "b"}, Primary: "a"}, MTU: 9000},
				"lan":   {VLAN: config.VLAN{ID: 100, Link: "bond0"}, MTU: 1500, Addresses: onSubnet(static), Gateway: localGateway},
				// The switch speaks no LACP, so this shows only that the kernel takes the bond.
				"rest":  {Match: config.LinkMatch{Driver: "virtio_net"}},
				"trunk": {Bond: config.Bond{Mode: config.BondLACP, Members: []string{"rest"}, LACPRate: "fast"}, DHCP4: new(false)},
			}
		})
		c.Apply("--at", node+"="+leased)
		usesMember(c, "a")
		waitLinks(c, node, "the MTUs and the LACP bond", func(links kernelLinks) bool {
			return links[links.nameOf("b")].MTU == 9000 && links["lan"].MTU == 1500 && links["trunk"].Mode == "lacp" && links[links.nameOf("rest")].Master == "trunk"
		})
	})
	c.Run(t, "SurvivesEitherCable", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "link", node, "1", "down")
		usesMember(c, "b")
		c.Osctl("cluster", "link", node, "1", "up")
		usesMember(c, "a")
		c.Osctl("cluster", "link", node, "2", "down")
		waitLinks(c, node, "b to lose its carrier", func(links kernelLinks) bool { return !links[links.nameOf("b")].Carrier })
		c.WaitReady()
	})
	c.Run(t, "ComesBackOnTheBackup", func(_ *testing.T, c *harness.Cluster) {
		c.Cut(node)
		c.PowerOn(node)
		c.Osctl("cluster", "link", node, "1", "down")
		c.WaitReady()
		usesMember(c, "b")
		c.Osctl("cluster", "link", node, "1", "up")
		usesMember(c, "a")
	})
	c.Run(t, "IsUndone", func(_ *testing.T, c *harness.Cluster) {
		c.EditNode(node, func(n *config.Node) { n.Address, n.Links = leased, nil })
		c.Apply("--at", node+"="+static.String())
		c.Eventually("the cards to be as they were", func() error {
			now, err := harness.TryGet[resources.LinkStatus](c, node, "links")
			if err == nil && fmt.Sprint(now) != fmt.Sprint(cards) {
				err = fmt.Errorf("they were %+v and are %+v", cards, now)
			}
			return err
		})
	})
}

func TestControlPlanesMoveToStaticAddresses(t *testing.T) {
	members := []string{"cp1", "cp2", "cp3"}
	c := harness.Create(t, harness.Options{ControlPlanes: len(members), Flags: []string{"--dhcp"}})
	before, processes := c.Members("cp1"), map[string]int{}
	writer := c.StartEtcdWriter("move", members...)

	var leases []string
	static := map[string]netip.Addr{}
	for i, node := range members {
		static[node], processes[node] = c.SpareAddress(node, byte(i)), c.PIDs(node)[resources.Etcd]
		leases = append(leases, fmt.Sprintf("OLD%d=%s", i+1, c.Machine(node).Address))
	}
	c.Edit(func(file *config.Cluster) {
		for i, node := range members {
			n, card := file.Nodes[node], config.LinkMatch{MAC: provision.Machine{ID: i + 1}.MAC().String()}
			n.Address, n.Links = static[node].String(), config.Links{"lan": {Match: card, Addresses: onSubnet(static[node]), Gateway: localGateway}}
			file.Nodes[node] = n
		}
	})
	c.Shell(harness.DocCommands(t, "links.md", "--at"), leases...)

	for _, node := range members {
		waitLinks(c, node, "only the static address", func(links kernelLinks) bool { return links.holdAlone("lan", static[node]) })
		// Each took its turn, and was healthy at its new address before it gave that back.
		c.WaitLogged("released the disruption key", node, node)
		c.Eventually("the apiserver of "+node+" at its new address", func() error { return askAPIServer(c, static[node]) })
		if pid := c.PIDs(node)[resources.Etcd]; pid != processes[node] {
			t.Errorf("etcd on %s was process %d and now is %d; want no restart", node, processes[node], pid)
		}
	}
	// The writer reads back from every member, and so has to have found them all.
	checkQuorumHeld(t, writer)
	for node, member := range c.Members("cp1") {
		if member.Learner || !bytes.Equal(member.ID, before[node].ID) {
			t.Errorf("%s was %+v and now is %+v; want no change of membership", node, before[node], member)
		}
	}
}
