package pcap

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"pgregory.net/rapid"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// frames returns every mix of a few protocols, addresses, ports, flags and options. Each has its index as its time.
func frames() (packets []*inspectv1.Packet) {
	add := func(kind uint16, parts ...[]byte) {
		macs := []byte{2, 0, 0, 0, 0, byte(len(packets) % 3), 2, 0, 0, 0, 0, byte(len(packets) % 5)}
		data := append(binary.BigEndian.AppendUint16(macs, kind), slices.Concat(parts...)...)
		packets = append(packets, &inspectv1.Packet{Time: int64(len(packets)) * 1e9, Length: uint32(len(data)), Data: data})
	}
	ip := func(text string) []byte { return netip.MustParseAddr(text).AsSlice() }
	for _, ends := range [][4]string{
		{"10.0.0.1", "10.0.0.2", "fd00::1", "fd00::2"}, {"10.0.0.2", "192.0.2.200", "fd00::2", "fd00:0:0:1::1"}, {"192.0.2.9", "10.0.0.1", "2001:db8::1", "fd00::1"},
	} {
		add(typeARP, []byte{0, 1, 8, 0, 6, 4, 0, 1}, make([]byte, 6), ip(ends[0]), make([]byte, 6), ip(ends[1]), make([]byte, 64))
		add(0x88cc, make([]byte, 90))
		for _, protocol := range []byte{1, 6, 17, 58, 132} {
			for i, ports := range [][]byte{{0, 53, 0, 53}, {0x80, 0, 0, 80}, {9, 0x4b, 0, 53}, {8, 0, 9, 0x4c}} {
				body := slices.Concat(ports, make([]byte, 8), []byte{0x50, []byte{2, 18, 16, 4}[i]}, make([]byte, 50+20*i))
				header := func(words, fragment byte) []byte {
					return slices.Concat([]byte{0x40 | words, 0, 0, 0, 0, 0, 0, fragment, 60 + byte(i), protocol, 0, 0}, ip(ends[0]), ip(ends[1]), make([]byte, 4*words-20))
				}
				add(typeIPv4, header(5, 0), body)
				add(typeIPv4, header(7, 0), body)
				add(typeIPv4, header(5, 9), body)
				add(typeIPv6, []byte{0x60, 0, 0, 0, 0, 0, protocol, 64}, ip(ends[2]), ip(ends[3]), body)
				add(typeIPv6, []byte{0x60, 0, 0, 0, 0, 0, ipv6Fragment, 64}, ip(ends[2]), ip(ends[3]), []byte{protocol, 0, 0, 0, 0, 0, 0, 0}, body)
			}
		}
	}
	return packets
}

// onEthernet does what the kernel does with the places that only it knows.
func onEthernet(code []bpf.Instruction) []bpf.Instruction {
	place := func(offset uint32) uint32 {
		if offset >= networkHeader {
			return offset - networkHeader + 14
		}
		return offset - linkHeader
	}
	for n, instruction := range code {
		switch i := instruction.(type) {
		case bpf.LoadAbsolute:
			code[n] = bpf.LoadAbsolute{Off: place(i.Off), Size: i.Size}
		case bpf.LoadIndirect:
			code[n] = bpf.LoadIndirect{Off: place(i.Off), Size: i.Size}
		case bpf.LoadMemShift:
			code[n] = bpf.LoadMemShift{Off: place(i.Off)}
		case bpf.LoadExtension:
			if i.Num == bpf.ExtProto {
				code[n] = bpf.LoadAbsolute{Off: 12, Size: 2}
			}
		}
	}
	return code
}

type failer interface{ Fatalf(string, ...any) }

// agree has tcpdump read our file, and returns how many frames both it and our program pass.
func agree(t failer, filter string) int {
	packets := frames()
	// Its optimiser refuses a filter that it finds to pass nothing.
	tcpdump := exec.Command("tcpdump", "-O", "-ttnqr", "-", filter)
	var complaint strings.Builder
	tcpdump.Stdin, tcpdump.Stderr = bytes.NewReader(append(Header(&inspectv1.CaptureResponse{LinkType: 1, SnapLength: 65535}), Records(packets)...)), &complaint
	out, err := tcpdump.Output()
	if err != nil {
		t.Fatalf("tcpdump %q: %v\n%s", filter, err, &complaint)
	}
	var want, got []int
	for line := range strings.Lines(string(out)) {
		if seconds, _, ok := strings.Cut(line, ".000000 "); ok {
			index, _ := strconv.Atoi(seconds)
			want = append(want, index)
		}
	}
	code, err := compile(filter, nil)
	if err != nil {
		t.Fatalf("%q: %v", filter, err)
	}
	machine, err := bpf.NewVM(onEthernet(code))
	if err != nil {
		t.Fatalf("%q: %v", filter, err)
	}
	for index, p := range packets {
		if kept, _ := machine.Run(p.GetData()); kept > 0 {
			got = append(got, index)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q passes the frames\n%v\nand in tcpdump\n%v", filter, got, want)
	}
	return len(got)
}

var primitives = []string{
	"ip", "ip6", "arp", "tcp", "udp", "sctp", "icmp", "icmp6", "proto 17", `ip proto \tcp`, "ip6 proto 58", "ether proto 0x88cc", `ether proto \arp`,
	"host 10.0.0.1", "src 10.0.0.2", "dst host fd00::1", "ip host 10.0.0.1", "arp dst 10.0.0.2", "ip6 src fd00::2", "src or dst host 192.0.2.9",
	"net 192.0.2.0/25", "src and dst net 10.0.0.0/8", "net 0.0.0.0/0", "net fd00::/64", "dst net fd00::/63", "net 10.0.0.1",
	"port 53", "tcp port 80", "udp src port 53", "src and dst port 53", "dst portrange 2379-2380", "sctp portrange 90-60", "port 80 or 2380", "port (80 or 2380)",
	"host 10.0.0.1 and not 10.0.0.2", "port not 53", "ether host 02:00:00:00:00:01", "ether src 02:00:00:00:00:04", "less 120", "greater 138",
	"tcp[tcpflags] & (tcp-syn|tcp-rst) != 0", "tcp[13]=18", "tcp[tcpflags] == tcp-syn|tcp-ack", "icmp[icmptype] == icmp-echo", "icmp6[icmp6type]==icmp6-echo",
	"ip[8]<62", "udp[2:2] >= 80", "ip6[8:4] > 0x30000000",
}

func TestEachPrimitiveAgreesWithTcpdump(t *testing.T) {
	long := "host fd00::9" + strings.Repeat(" or fd00::8", 40) + " or fd00::1"
	for _, filter := range append(slices.Clone(primitives), long, "not ("+long+") and tcp", "udp and ("+long+")") {
		if passed := agree(t, filter); passed == 0 || passed == len(frames()) {
			t.Errorf("%q passes %d frames, which shows nothing", filter, passed)
		}
	}
}

func expression(t *rapid.T, depth int) string {
	switch shape := rapid.IntRange(0, 4).Draw(t, "shape"); {
	case depth == 0 || shape == 0:
		return rapid.SampledFrom(primitives).Draw(t, "primitive")
	case shape == 1:
		return fmt.Sprintf(rapid.SampledFrom([]string{"not %s", "!(%s )", "(%s )"}).Draw(t, "wrap"), expression(t, depth-1))
	}
	return expression(t, depth-1) + rapid.SampledFrom([]string{" and ", " or ", " &&", " || "}).Draw(t, "join") + expression(t, depth-1)
}

func TestExpressionsAgreeWithTcpdump(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { agree(t, expression(t, 3)) })
}

func TestAnyWordsCompileOrAreRefused(t *testing.T) {
	words := token.FindAllString(strings.Join(primitives, " ")+" and or not ( ) \x00 é", -1)
	rapid.Check(t, func(t *rapid.T) {
		filter := strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), 1, 6).Draw(t, "words"), " ")
		if program, err := Compile(filter, nil); (err == nil) == (len(program) == 0) {
			t.Fatalf("%q gives %d instructions and the error %v", filter, len(program), err)
		}
	})
}

func TestFaultsAreNamed(t *testing.T) {
	for filter, want := range map[string]string{
		"prot 53":                  `has "prot" where it needs a protocol, host`,
		"port":                     "ends where it needs a port's number",
		"port 70000":               `has "70000" where it needs a port's number`,
		"portrange 5":              "a range of ports",
		"port 53 udp":              `has "udp" where it needs "and" or "or"`,
		"(tcp":                     `ends where it needs ")"`,
		"tcp and":                  "ends where it needs a protocol",
		"host example.com":         "an IP address, or the name of a node",
		"host 10.0.0.0/8":          "an IP address",
		"net 10.0.0.1/8":           "write 10.0.0.0/8",
		"tcp host 10.0.0.1":        `"tcp host" does not go with its value`,
		"ip6 host 10.0.0.1":        `"ip6 host" does not go`,
		"icmp port 1":              `"icmp port" does not go`,
		"ether host 10.0.0.1":      "a MAC address",
		"tcp[1:3] = 0":             "an offset",
		"tcp[13] & 2":              "a comparison",
		"tcp[13] & 2 | 4 != 0":     "a comparison",
		"vlan 7":                   `has "vlan"`,
		strings.Repeat("(", 20000): "longer than",
	} {
		if _, err := Compile(filter, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v; want %q", filter, err, want)
		}
	}
}

func TestNodesStandForTheirAddresses(t *testing.T) {
	byName, err := compile("host w1", map[string]netip.Addr{"w1": netip.MustParseAddr("10.0.0.2")})
	if byAddress, _ := compile("host 10.0.0.2", nil); err != nil || !slices.Equal(byName, byAddress) {
		t.Errorf("got %v, %v; want %v", byName, err, byAddress)
	}
}
