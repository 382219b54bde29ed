package provision

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Publish forwards a loopback port of the host to a port of a node, or of an address that moves between nodes.
type Publish struct {
	HostPort uint16 `json:"hostPort"`
	Node     string `json:"node"`
	Port     uint16 `json:"port"`
}

// ParsePublish reads HOSTPORT:NODE:PORT.
func ParsePublish(text string) (Publish, error) {
	if parts := strings.Split(text, ":"); len(parts) == 3 {
		p := Publish{HostPort: parsePort(parts[0]), Node: parts[1], Port: parsePort(parts[2])}
		if p.HostPort != 0 && p.Node != "" && p.Port != 0 {
			return p, nil
		}
	}
	return Publish{}, fmt.Errorf("%q is not HOSTPORT:NODE:PORT with ports from 1 to 65535, as in 8080:cp1:30080", text)
}

// Target returns the address that p leads to.
func (s *State) Target(p Publish) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(p.Node); err == nil {
		if subnet := s.Family.Gateways()[0].Masked(); !subnet.Contains(addr) {
			return addr, fmt.Errorf("%s is not in the cluster's network, %s", addr, subnet)
		}
		return addr, nil
	}
	m, err := s.Machine(p.Node)
	if err != nil {
		return netip.Addr{}, err
	}
	return m.Addresses[0], nil
}

func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}
