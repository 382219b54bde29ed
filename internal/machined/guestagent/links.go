package guestagent

import (
	"net"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

type link struct {
	Name      string    `json:"name"`
	MAC       string    `json:"hardware-address,omitempty"`
	Addresses []address `json:"ip-addresses"`
}

type address struct {
	IP     netip.Addr `json:"ip-address"`
	Family string     `json:"ip-address-type"`
	Prefix int        `json:"prefix"`
}

func nodeLinks(r graph.Reader) ([]link, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	own, _ := resources.Addresses.Get(r)
	links := []link{}
	for _, i := range interfaces {
		held, err := i.Addrs()
		if err != nil {
			return nil, err
		}
		if addresses := reported(held, own.All); len(addresses) > 0 {
			links = append(links, link{Name: i.Name, MAC: i.HardwareAddr.String(), Addresses: addresses})
		}
	}
	return links, nil
}

// reported keeps to the node's own addresses, as tools dial the first that they
// get. A node that has not chosen any is one that somebody needs to find, so
// then all count that can be dialled.
func reported(held []net.Addr, own []netip.Addr) (addresses []address) {
	for _, a := range held {
		prefix, err := netip.ParsePrefix(a.String())
		ip := prefix.Addr()
		if err != nil || !ip.IsGlobalUnicast() || len(own) > 0 && !slices.Contains(own, ip) {
			continue
		}
		family := "ipv6"
		if ip.Is4() {
			family = "ipv4"
		}
		addresses = append(addresses, address{IP: ip, Family: family, Prefix: prefix.Bits()})
	}
	return addresses
}
