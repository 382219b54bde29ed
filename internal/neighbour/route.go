package neighbour

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The reasons why no link can stand in for an address.
var (
	ErrOwn    = errors.New("it is one of the node's own addresses")
	ErrNoLink = errors.New("the node has no link with a carrier in its subnet")
)

// LinkTo returns the link on which the address would be a neighbour's.
func LinkTo(addr netip.Addr) (netlink.Link, error) {
	routes, err := netlink.RouteGet(addr.AsSlice())
	switch {
	// The kernel answers with an error where it has no route.
	case err != nil || len(routes) == 0 || routes[0].Gw != nil || routes[0].Type == unix.RTN_BROADCAST:
		return nil, ErrNoLink
	case routes[0].Type == unix.RTN_LOCAL:
		return nil, ErrOwn
	}
	return LinkAt(routes[0].LinkIndex)
}

// LinkAt returns the link with that index, if it can reach neighbours.
func LinkAt(index int) (netlink.Link, error) {
	link, err := netlink.LinkByIndex(index)
	if err == nil && (link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 || link.Attrs().EncapType != "ether") {
		return nil, ErrNoLink
	}
	return link, err
}
