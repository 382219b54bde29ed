package network

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const sysClassNet = "/sys/class/net"

var pciDevice = regexp.MustCompile(`[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)

// survey is the kernel's links, as of one pass.
type survey struct {
	byName map[string]netlink.Link
	cards  []card
}

func hasDevice(link netlink.Link) bool {
	if link.Type() != "device" || link.Attrs().EncapType != "ether" {
		return false
	}
	_, err := os.Stat(filepath.Join(sysClassNet, link.Attrs().Name, "device"))
	return err == nil
}

func (l *links) survey() (survey, error) {
	all, err := netlink.LinkList()
	s := survey{byName: map[string]netlink.Link{}}
	for _, link := range all {
		s.byName[link.Attrs().Name] = link
	}
	for _, link := range all {
		// A card under someone else's master, like Hyper-V's fast path, is theirs.
		if master := link.Attrs().MasterIndex; l.physical(link) && (master == 0 || l.record.Made[s.nameOf(master)] != "") {
			s.cards = append(s.cards, describeCard(sysClassNet, link))
		}
	}
	return s, err
}

func (s survey) nameOf(index int) string {
	for name, link := range s.byName {
		if link.Attrs().Index == index {
			return name
		}
	}
	return ""
}

func (s survey) refresh(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		s.byName[name] = link
	}
	return err
}

func describeCard(sysfs string, link netlink.Link) card {
	attrs := link.Attrs()
	c := card{name: attrs.Name, mac: attrs.HardwareAddr.String()}
	if member, bonded := attrs.Slave.(*netlink.BondSlave); len(attrs.PermHWAddr) > 0 {
		c.mac = attrs.PermHWAddr.String()
	} else if bonded {
		c.mac = member.PermHardwareAddr.String()
	}
	// Not every card has a driver to show, or hangs on PCI. That of virtio is one level further up.
	device := filepath.Join(sysfs, attrs.Name, "device")
	if driver, err := os.Readlink(filepath.Join(device, "driver")); err == nil {
		c.driver = filepath.Base(driver)
	}
	path, _ := os.Readlink(filepath.Join(sysfs, attrs.Name))
	if found := pciDevice.FindAllString(path, -1); len(found) > 0 {
		c.pci = found[len(found)-1]
	}
	return c
}

func toPrefix(n *net.IPNet) netip.Prefix {
	ones, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), ones)
}

func hasCarrier(link netlink.Link) bool { return link.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 }

// publish shows the planned links that exist.
func (s survey) publish(tx *graph.Tx, ps plans) error {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for name := range resources.Link.List(tx) {
		if ps.named(name).name == "" {
			resources.Link.DeleteID(tx, name)
		}
	}
	for _, p := range ps {
		status := s.status(s.byName[p.name])
		status.Setting = p.setting
		for _, addr := range addrs {
			if addr.LinkIndex == s.byName[p.name].Attrs().Index && addr.IP.IsGlobalUnicast() && !floats(addr) {
				status.Addresses = append(status.Addresses, toPrefix(addr.IPNet))
			}
		}
		resources.Link.SetID(tx, p.name, status)
	}
	return nil
}

func (s survey) status(link netlink.Link) resources.LinkStatus {
	attrs := link.Attrs()
	status := resources.LinkStatus{
		Kind: link.Type(), MAC: attrs.HardwareAddr.String(), Carrier: hasCarrier(link), MTU: attrs.MTU, Master: s.nameOf(attrs.MasterIndex),
	}
	for _, c := range s.cards {
		if c.name == attrs.Name {
			status.Kind, status.MAC, status.Driver, status.PCI = "card", c.mac, c.driver, c.pci
		}
	}
	switch link := link.(type) {
	case *netlink.Vlan:
		status.VLAN = link.VlanId
	case *netlink.Bond:
		status.Mode, status.Active = link.Mode.String(), s.nameOf(link.ActiveSlave)
		if link.Mode == netlink.BOND_MODE_802_3AD {
			status.Mode = string(config.BondLACP)
		}
	}
	return status
}
