package neighbour

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
)

// A probe is shorter than RFC 5227's, since clients are waiting for the address.
const (
	// Probes is how many unanswered questions show that an address is free.
	Probes = 3
	// ProbePatience is the time that each of them gets.
	ProbePatience = 150 * time.Millisecond
)

// Mark travels in a part of an announcement that other machines ignore.
type Mark [6]byte

// Message is what another machine said. Either address may be missing.
type Message struct {
	// Has is an address that the machine at MAC uses.
	Has  netip.Addr
	MAC  net.HardwareAddr
	Mark Mark
	// Wants is the address that it asks for.
	Wants netip.Addr

	from netip.Addr
}

// Wire is ARP or NDP on one link.
type Wire interface {
	// Ask calls on the machine that has the address to say so.
	Ask(netip.Addr) error
	// Announce makes the neighbours send the address's packets here.
	Announce(netip.Addr, Mark) error
	// Answer does so for the one that asked.
	Answer(question Message) error
	// Follow is needed to hear questions for an address, and Unfollow ends that.
	Follow(netip.Addr) error
	Unfollow(netip.Addr) error
	// Hear waits for the next message of another machine.
	Hear() (Message, error)
	SetReadDeadline(time.Time) error
	Close() error
}

// Open returns the Wire of one IP family, in which the link must have an address.
func Open(link netlink.Link, ipv6 bool) (Wire, error) {
	attrs := link.Attrs()
	card := &net.Interface{Index: attrs.Index, Name: attrs.Name, MTU: attrs.MTU, HardwareAddr: attrs.HardwareAddr, Flags: attrs.Flags}
	if ipv6 {
		return openNDP(card)
	}
	return openARP(card)
}

// Announce tells the neighbours once that the link has the address.
func Announce(link netlink.Link, addr netip.Addr) error {
	w, err := Open(link, addr.Is6())
	if err != nil {
		return err
	}
	return errors.Join(w.Announce(addr, Mark{}), w.Close())
}

// Probe returns the MAC address of another machine that has the address, or nil.
func Probe(link netlink.Link, addr netip.Addr) (net.HardwareAddr, error) {
	w, err := Open(link, addr.Is6())
	if err != nil {
		return nil, err
	}
	defer func() { _ = w.Close() }()
	for range Probes {
		err := errors.Join(w.Ask(addr), w.SetReadDeadline(time.Now().Add(ProbePatience)))
		for err == nil {
			var m Message
			if m, err = w.Hear(); m.Has == addr {
				return m.MAC, nil
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
	}
	return nil, nil
}

// broken tells a socket's failure from a packet that made no sense, which anyone on the link can send.
func broken(err error) bool {
	var failure *net.OpError
	return errors.As(err, &failure)
}
