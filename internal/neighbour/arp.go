package neighbour

import (
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
)

var everyone = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// arpWire puts the mark in the target's MAC address, which means nothing in a request.
type arpWire struct{ *arp.Client }

func openARP(card *net.Interface) (Wire, error) {
	client, err := arp.Dial(card)
	if err != nil {
		return nil, err
	}
	return arpWire{client}, nil
}

// Ask names no sender, as RFC 5227 has it, and so changes nobody's cache.
func (w arpWire) Ask(addr netip.Addr) error {
	return w.send(arp.OperationRequest, netip.IPv4Unspecified(), addr, make([]byte, len(everyone)), everyone)
}

func (w arpWire) Announce(addr netip.Addr, mark Mark) error {
	return w.send(arp.OperationRequest, addr, addr, mark[:], everyone)
}

func (w arpWire) Answer(question Message) error {
	return w.send(arp.OperationReply, question.Wants, question.from, question.MAC, question.MAC)
}

func (w arpWire) send(operation arp.Operation, sender, target netip.Addr, targetMAC, to net.HardwareAddr) error {
	packet, err := arp.NewPacket(operation, w.HardwareAddr(), sender, targetMAC, target)
	if err != nil {
		return err
	}
	return w.WriteTo(packet, to)
}

func (arpWire) Follow(netip.Addr) error   { return nil }
func (arpWire) Unfollow(netip.Addr) error { return nil }

func (w arpWire) Hear() (Message, error) {
	for {
		packet, _, err := w.Read()
		if broken(err) {
			return Message{}, err
		}
		if err != nil || len(packet.SenderHardwareAddr) != len(everyone) || slices.Equal(packet.SenderHardwareAddr, w.HardwareAddr()) {
			continue
		}
		m := Message{Has: packet.SenderIP, MAC: packet.SenderHardwareAddr, from: packet.SenderIP}
		switch {
		case packet.Operation != arp.OperationRequest:
		case packet.TargetIP == packet.SenderIP:
			m.Mark = Mark(packet.TargetHardwareAddr)
		default:
			m.Wants = packet.TargetIP
		}
		return m, nil
	}
}
