package pcap

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"

	"golang.org/x/net/bpf"
)

const (
	typeIPv4     = 0x0800
	typeARP      = 0x0806
	typeIPv6     = 0x86dd
	ipv6Length   = 40
	ipv6Fragment = 44
)

var (
	etherType    = value{bpf.LoadExtension{Num: bpf.ExtProto}}
	packetLength = value{bpf.LoadExtension{Num: bpf.ExtLen}}
	isIPv4       = etherType.is(typeIPv4)
	isIPv6       = etherType.is(typeIPv6)
	// Only the first fragment has the header that follows IP's.
	firstFragment = not(at(networkHeader, 6, 2).compare(bpf.JumpBitsSet, 0x1fff))

	etherTypes  = map[string]uint32{"ip": typeIPv4, "arp": typeARP, "ip6": typeIPv6}
	ipProtocols = map[string]uint32{"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "esp": 50, "icmp6": 58, "vrrp": 112, "sctp": 132}
)

func overIPv4(protocol uint32) test { return all(isIPv4, at(networkHeader, 9, 1).is(protocol)) }

func overIPv6(protocol uint32) test {
	next := at(networkHeader, 6, 1)
	return all(isIPv6, either(next.is(protocol), all(next.is(ipv6Fragment), at(networkHeader, ipv6Length, 1).is(protocol))))
}

// protocol returns nil for a word that names none.
func protocol(name string) test {
	number, overIP := ipProtocols[name]
	switch {
	case etherTypes[name] != 0:
		return etherType.is(etherTypes[name])
	case !overIP:
		return nil
	case name == "icmp", name == "igmp", name == "vrrp":
		return overIPv4(number)
	case name == "icmp6":
		return overIPv6(number)
	}
	return either(overIPv4(number), overIPv6(number))
}

// A direction is "src", "dst", "src and dst", or anything else for either end.
type direction string

func (d direction) of(source, destination test) test {
	switch d {
	case "src":
		return source
	case "dst":
		return destination
	case "src and dst":
		return all(source, destination)
	}
	return either(source, destination)
}

// inNetwork returns nil if the protocol has no addresses of that family.
func inNetwork(protocol string, d direction, prefix netip.Prefix) test {
	ends := func(source, destination uint32) test {
		return d.of(within(source, prefix), within(destination, prefix))
	}
	ipv4, arp := all(isIPv4, ends(12, 16)), all(etherType.is(typeARP), ends(14, 24))
	if prefix.Addr().Is6() {
		ipv6 := all(isIPv6, ends(8, 24))
		return map[string]test{"": ipv6, "ip6": ipv6}[protocol]
	}
	return map[string]test{"": either(ipv4, arp), "ip": ipv4, "arp": arp}[protocol]
}

func within(offset uint32, prefix netip.Prefix) test {
	var words []test
	address := prefix.Addr().AsSlice()
	for i := 0; i == 0 || 8*i < prefix.Bits(); i += 4 {
		word := at(networkHeader, offset+uint32(i), 4)
		if bits := prefix.Bits() - 8*i; bits < 32 {
			word = word.masked(^(math.MaxUint32 >> bits))
		}
		words = append(words, word.is(binary.BigEndian.Uint32(address[i:])))
	}
	return all(words...)
}

// onPorts returns nil if the protocol has no ports.
func onPorts(protocol string, d direction, low, high uint32) test {
	names := map[string][]string{"": {"tcp", "udp", "sctp"}, "tcp": {"tcp"}, "udp": {"udp"}, "sctp": {"sctp"}}[protocol]
	if names == nil {
		return nil
	}
	carried := func(field value) test {
		var tests []test
		for _, name := range names {
			tests = append(tests, field.is(ipProtocols[name]))
		}
		return either(tests...)
	}
	inRange := func(port value) test {
		if low == high {
			return port.is(low)
		}
		return all(port.compare(bpf.JumpGreaterOrEqual, low), port.compare(bpf.JumpLessOrEqual, high))
	}
	return either(
		all(isIPv4, carried(at(networkHeader, 9, 1)), firstFragment, d.of(inRange(afterIPv4(0, 2)), inRange(afterIPv4(2, 2)))),
		all(isIPv6, carried(at(networkHeader, 6, 1)), d.of(inRange(at(networkHeader, ipv6Length, 2)), inRange(at(networkHeader, ipv6Length+2, 2)))))
}

func withMAC(d direction, mac net.HardwareAddr) test {
	end := func(offset uint32) test {
		return all(at(linkHeader, offset, 4).is(binary.BigEndian.Uint32(mac)), at(linkHeader, offset+4, 2).is(uint32(binary.BigEndian.Uint16(mac[4:]))))
	}
	return d.of(end(6), end(0))
}

// field returns PROTOCOL[OFFSET:SIZE], and the test of whether a packet has it. As in
// tcpdump, what follows IP is found only in IPv4, but for ICMPv6.
func field(name string, offset uint32, size int) (value, test) {
	switch {
	case etherTypes[name] != 0:
		return at(networkHeader, offset, size), protocol(name)
	case name == "icmp6":
		return at(networkHeader, ipv6Length+offset, size), all(isIPv6, at(networkHeader, 6, 1).is(ipProtocols[name]))
	}
	return afterIPv4(offset, size), all(overIPv4(ipProtocols[name]), firstFragment)
}
