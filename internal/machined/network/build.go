package network

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// bondPollMillis is how often a bond looks at its members' carriers.
	bondPollMillis = 100
	// bondNotices is how many times a bond tells the switches of a failover.
	bondNotices = 3
)

// unmake deletes the links that the plans lack, or want in another shape. The kernel frees their members.
func (l *links) unmake(s survey, ps plans) (deleted bool, err error) {
	for name, shape := range l.record.Made {
		link, exists := s.byName[name]
		if exists && ps.named(name).shape == shape {
			continue
		}
		if exists {
			// A VLAN may have just gone with the link below it.
			if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
				return deleted, linkError(link, err)
			}
			slog.Info("removed a link", "link", name)
			deleted = true
		}
		delete(l.record.Made, name)
		delete(l.record.MTUs, name)
	}
	return deleted, nil
}

// build makes one link, once those below it are there, and brings it up. A step
// that the kernel refuses does not cost the link the others.
func (l *links) build(s survey, p linkPlan) error {
	if p.shape != "" {
		if err := l.make(s, p); err != nil {
			return err
		}
	}
	link := s.byName[p.name]
	l.tune(link, p)
	errs := []error{leaveOtherMaster(s, p), l.setMTU(link, p)}
	if p.spec.Kind() != config.LinkVLAN {
		for _, member := range p.lower {
			errs = append(errs, enslave(s, member, link))
		}
	}
	// A bond takes only members that are down, and then brings them up itself.
	if attrs := s.byName[p.name].Attrs(); attrs.RawFlags&unix.IFF_UP == 0 && (!p.bonded || attrs.MasterIndex != 0) {
		errs = append(errs, refused("to bring it up", netlink.LinkSetUp(link)))
	}
	if p.setting != "" {
		errs = append(errs, s.refresh(p.name))
	}
	return cmp.Or(errs...)
}

func refused(what string, err error) error {
	if err != nil {
		return fmt.Errorf("the kernel refused %s: %w", what, err)
	}
	return nil
}

func (l *links) make(s survey, p linkPlan) error {
	if _, exists := s.byName[p.name]; exists {
		if l.record.Made[p.name] == "" {
			return errors.New("the node has another link of that name; choose a new one")
		}
		return nil
	}
	link, err := describe(s, p)
	if err != nil {
		return err
	}
	l.record.Made[p.name] = p.shape
	if err := l.record.save(); err != nil {
		return err
	}
	if err := netlink.LinkAdd(link); err != nil {
		delete(l.record.Made, p.name)
		return refused("to make a "+link.Type(), err)
	}
	slog.Info("made a link", "link", p.name, "kind", link.Type())
	return s.refresh(p.name)
}

func describe(s survey, p linkPlan) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = p.name
	if p.spec.Kind() == config.LinkVLAN {
		parent, exists := s.byName[p.lower[0]]
		if !exists {
			return nil, fmt.Errorf("%s, which carries it, could not be made", p.lower[0])
		}
		attrs.ParentIndex = parent.Attrs().Index
		return &netlink.Vlan{LinkAttrs: attrs, VlanId: p.spec.VLAN.ID}, nil
	}
	attrs.HardwareAddr, _ = net.ParseMAC(p.mac) // Without one, the kernel chooses.
	if p.spec.Kind() == config.LinkBridge {
		return &netlink.Bridge{LinkAttrs: attrs}, nil
	}
	bond := netlink.NewLinkBond(attrs)
	bond.Miimon = bondPollMillis
	if p.spec.Bond.Mode == config.BondLACP {
		bond.Mode = netlink.BOND_MODE_802_3AD
		bond.LacpRate = netlink.StringToBondLacpRate(cmp.Or(p.spec.Bond.LACPRate, "slow"))
		bond.XmitHashPolicy = netlink.StringToBondXmitHashPolicy(cmp.Or(p.spec.Bond.HashPolicy, "layer2+3"))
		return bond, nil
	}
	bond.Mode, bond.NumPeerNotif = netlink.BOND_MODE_ACTIVE_BACKUP, bondNotices
	if primary, exists := s.byName[p.primary]; exists {
		bond.Primary = primary.Attrs().Index
	}
	return bond, nil
}

func leaveOtherMaster(s survey, p linkPlan) error {
	link := s.byName[p.name]
	// Only a card is known to have no master but ours.
	if master := link.Attrs().MasterIndex; p.shape != "" || master == 0 || s.nameOf(master) == p.master {
		return nil
	}
	return cmp.Or(refused("to free it", netlink.LinkSetNoMaster(link)), s.refresh(p.name))
}

func enslave(s survey, name string, master netlink.Link) (err error) {
	member, exists := s.byName[name]
	if !exists || member.Attrs().MasterIndex == master.Attrs().Index {
		return nil
	}
	if _, isBond := master.(*netlink.Bond); isBond {
		err = netlink.LinkSetDown(member)
	}
	if err == nil {
		err = netlink.LinkSetMaster(member, master)
	}
	return cmp.Or(refused(name+" as a member", err), s.refresh(name))
}

func (l *links) setMTU(link netlink.Link, p linkPlan) error {
	original, changed := l.record.MTUs[p.name]
	want := cmp.Or(p.mtu, original)
	if p.mtu != 0 && !changed {
		l.record.MTUs[p.name] = link.Attrs().MTU
		// What a new link has, it took from one below that may change too.
		if p.shape != "" {
			l.record.MTUs[p.name] = config.DefaultMTU
		}
		if err := l.record.save(); err != nil {
			return err
		}
	}
	if p.mtu == 0 {
		delete(l.record.MTUs, p.name)
	}
	if want == 0 || want == link.Attrs().MTU {
		return nil
	}
	return refused(fmt.Sprint("an MTU of ", want), netlink.LinkSetMTU(link, want))
}
