package neighbour

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
)

// markOption is set aside for experiments by RFC 4727. Hosts skip an option that they do not know.
const markOption = 253

type ndpWire struct {
	*ndp.Conn
	card *net.Interface
	// followed counts by group, as addresses that end alike share one.
	followed map[netip.Addr]int
}

func openNDP(card *net.Interface) (Wire, error) {
	conn, _, err := ndp.Listen(card, ndp.Unspecified)
	if err != nil {
		return nil, err
	}
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeNeighborSolicitation)
	filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	if err := errors.Join(conn.SetICMPFilter(&filter), conn.SetControlMessage(ipv6.FlagInterface|ipv6.FlagHopLimit, true)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return ndpWire{conn, card, map[netip.Addr]int{}}, nil
}

func (w ndpWire) Ask(addr netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return err
	}
	return w.WriteTo(&ndp.NeighborSolicitation{TargetAddress: addr, Options: w.own(ndp.Source)}, nil, group)
}

func (w ndpWire) Announce(addr netip.Addr, mark Mark) error {
	options := w.own(ndp.Target)
	if mark != (Mark{}) {
		options = append(options, &ndp.RawOption{Type: markOption, Length: 1, Value: mark[:]})
	}
	return w.WriteTo(&ndp.NeighborAdvertisement{Override: true, TargetAddress: addr, Options: options}, nil, netip.IPv6LinkLocalAllNodes())
}

func (w ndpWire) Answer(question Message) error {
	// A machine that is about to take the address has none to be answered at.
	if question.from.IsUnspecified() {
		return w.Announce(question.Wants, Mark{})
	}
	answer := &ndp.NeighborAdvertisement{Solicited: true, Override: true, TargetAddress: question.Wants, Options: w.own(ndp.Target)}
	return w.WriteTo(answer, nil, question.from)
}

func (w ndpWire) own(direction ndp.Direction) []ndp.Option {
	return []ndp.Option{&ndp.LinkLayerAddress{Direction: direction, Addr: w.card.HardwareAddr}}
}

func (w ndpWire) Follow(addr netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err == nil && w.followed[group] == 0 {
		err = w.JoinGroup(group)
	}
	if err == nil {
		w.followed[group]++
	}
	return err
}

func (w ndpWire) Unfollow(addr netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if w.followed[group]--; err != nil || w.followed[group] > 0 {
		return err
	}
	delete(w.followed, group)
	return w.LeaveGroup(group)
}

func (w ndpWire) Hear() (Message, error) {
	for {
		heard, how, from, err := w.ReadFrom()
		if broken(err) {
			return Message{}, err
		}
		// The socket hears all links, and a lower hop limit has come through a router.
		if err != nil || how == nil || how.IfIndex != w.card.Index || how.HopLimit != ndp.HopLimit {
			continue
		}
		if m := readNDP(heard, from); !slices.Equal(m.MAC, w.card.HardwareAddr) {
			return m, nil
		}
	}
}

func readNDP(heard ndp.Message, from netip.Addr) Message {
	m := Message{from: from.WithZone("")}
	switch heard := heard.(type) {
	case *ndp.NeighborSolicitation:
		m.MAC, _ = readOptions(heard.Options)
		m.Wants = heard.TargetAddress
	case *ndp.NeighborAdvertisement:
		// The answer to a multicast solicitation has to carry the MAC address (RFC 4861, 7.2.4).
		if m.MAC, m.Mark = readOptions(heard.Options); m.MAC != nil {
			m.Has = heard.TargetAddress
		}
	}
	return m
}

func readOptions(options []ndp.Option) (mac net.HardwareAddr, mark Mark) {
	for _, option := range options {
		switch option := option.(type) {
		case *ndp.LinkLayerAddress:
			mac = option.Addr
		case *ndp.RawOption:
			if option.Type == markOption {
				copy(mark[:], option.Value)
			}
		}
	}
	return mac, mark
}
