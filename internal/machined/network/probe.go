package network

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/vishvananda/netlink"
)

// A probe is shorter than RFC 5227's, since clients are waiting for the address.
const (
	probes        = 3
	probePatience = 150 * time.Millisecond
)

func netInterface(link netlink.Link) *net.Interface {
	attrs := link.Attrs()
	return &net.Interface{Index: attrs.Index, Name: attrs.Name, MTU: attrs.MTU, HardwareAddr: attrs.HardwareAddr, Flags: attrs.Flags}
}

// probe returns the first MAC address that hear returns, or nil if none comes.
func probe(setDeadline func(time.Time) error, ask func() error, hear func() (net.HardwareAddr, error)) (net.HardwareAddr, error) {
	for range probes {
		if err := errors.Join(ask(), setDeadline(time.Now().Add(probePatience))); err != nil {
			return nil, err
		}
		for {
			mac, err := hear()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if mac != nil || err != nil {
				return mac, err
			}
		}
	}
	return nil, nil
}

func probeARP(link *net.Interface, addr netip.Addr) (net.HardwareAddr, error) {
	client, err := arp.Dial(link)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	return probe(client.SetReadDeadline, func() error { return client.Request(addr) }, func() (net.HardwareAddr, error) {
		packet, _, err := client.Read()
		if err != nil || packet.SenderIP != addr {
			return nil, err
		}
		return packet.SenderHardwareAddr, nil
	})
}

func probeNDP(link *net.Interface, addr netip.Addr) (net.HardwareAddr, error) {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return nil, err
	}
	conn, _, err := ndp.Listen(link, ndp.Unspecified)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	question := &ndp.NeighborSolicitation{TargetAddress: addr, Options: linkLayer(ndp.Source, link)}
	return probe(conn.SetReadDeadline, func() error { return conn.WriteTo(question, nil, group) }, func() (net.HardwareAddr, error) {
		message, _, _, err := conn.ReadFrom()
		// The answer to a multicast solicitation has to carry the MAC address (RFC 4861, 7.2.4).
		if answer, ok := message.(*ndp.NeighborAdvertisement); ok && answer.TargetAddress == addr {
			for _, option := range answer.Options {
				if target, ok := option.(*ndp.LinkLayerAddress); ok {
					return target.Addr, nil
				}
			}
		}
		return nil, err
	})
}

// unsolicitedAdvertisement is gratuitousARP for IPv6.
func unsolicitedAdvertisement(link *net.Interface, addr netip.Addr) error {
	conn, _, err := ndp.Listen(link, ndp.Unspecified)
	if err != nil {
		return err
	}
	news := &ndp.NeighborAdvertisement{Override: true, TargetAddress: addr, Options: linkLayer(ndp.Target, link)}
	return errors.Join(conn.WriteTo(news, nil, netip.IPv6LinkLocalAllNodes()), conn.Close())
}

func linkLayer(direction ndp.Direction, link *net.Interface) []ndp.Option {
	return []ndp.Option{&ndp.LinkLayerAddress{Direction: direction, Addr: link.HardwareAddr}}
}
