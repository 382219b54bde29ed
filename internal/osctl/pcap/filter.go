package pcap

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/bpf"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// maxFilter bounds how deep the parser goes. The kernel takes no program from a longer one.
const maxFilter = 16 << 10

var (
	token = regexp.MustCompile(`&&|\|\||[!<>=]=|[-\w.:/\\]+|\S`)

	comparisons = map[string]bpf.JumpTest{
		"=": bpf.JumpEqual, "==": bpf.JumpEqual, "!=": bpf.JumpNotEqual,
		"<": bpf.JumpLessThan, "<=": bpf.JumpLessOrEqual, ">": bpf.JumpGreaterThan, ">=": bpf.JumpGreaterOrEqual,
	}
	constants = map[string]uint32{
		"tcpflags": 13, "tcp-fin": 1, "tcp-syn": 2, "tcp-rst": 4, "tcp-push": 8, "tcp-ack": 16, "tcp-urg": 32,
		"icmptype": 0, "icmpcode": 1, "icmp-echoreply": 0, "icmp-unreach": 3, "icmp-redirect": 5, "icmp-echo": 8, "icmp-timxceed": 11,
		"icmp6type": 0, "icmp6code": 1, "icmp6-echo": 128, "icmp6-echoreply": 129,
	}
)

// Compile translates a filter. In it, the keys of hosts stand for their addresses.
// The error is fit to print.
func Compile(filter string, hosts map[string]netip.Addr) ([]*inspectv1.Instruction, error) {
	code, err := compile(filter, hosts)
	if err != nil {
		return nil, err
	}
	raw, err := bpf.Assemble(code)
	var program []*inspectv1.Instruction
	for _, i := range raw {
		program = append(program, &inspectv1.Instruction{Code: uint32(i.Op), JumpTrue: uint32(i.Jt), JumpFalse: uint32(i.Jf), Constant: i.K})
	}
	return program, err
}

func compile(filter string, hosts map[string]netip.Addr) ([]bpf.Instruction, error) {
	if len(filter) > maxFilter {
		return nil, fmt.Errorf("the filter is longer than %d bytes; write a shorter one", maxFilter)
	}
	p := &parser{tokens: token.FindAllString(filter, -1), hosts: hosts}
	if len(p.tokens) == 0 {
		return nil, nil
	}
	t := p.expression()
	if len(p.tokens) > 0 {
		p.expected(`"and" or "or"`, p.take())
	}
	if p.err != nil {
		return nil, p.err
	}
	return assemble(t), nil
}

// qualifiers say what a value stands for, as in "tcp dst port".
type qualifiers struct {
	protocol  string
	direction direction
	kind      string
}

// parser keeps its first error, and has no tokens left after it.
type parser struct {
	tokens []string
	hosts  map[string]netip.Addr
	// last are the qualifiers of a value that has none, as the second in "port 80 or 443".
	last qualifiers
	err  error
}

func (p *parser) fail(format string, args ...any) test {
	if p.tokens = nil; p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	return nil
}

func (p *parser) expected(what, found string) test {
	if found == "" {
		return p.fail("the filter ends where it needs %s", what)
	}
	return p.fail("the filter has %q where it needs %s", found, what)
}

func (p *parser) peek(ahead int) string {
	if ahead < len(p.tokens) {
		return p.tokens[ahead]
	}
	return ""
}

func (p *parser) take() string {
	word := p.peek(0)
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return word
}

// accept takes the next token if it is one of the words.
func (p *parser) accept(words ...string) string {
	if slices.Contains(words, p.peek(0)) {
		return p.take()
	}
	return ""
}

func (p *parser) require(word string) {
	if found := p.take(); found != word {
		p.expected(strconv.Quote(word), found)
	}
}

// expression goes from left to right: in this language "and" binds no tighter than "or".
func (p *parser) expression() test {
	for t := p.term(); ; {
		switch p.accept("and", "&&", "or", "||") {
		case "and", "&&":
			t = all(t, p.term())
		case "or", "||":
			t = either(t, p.term())
		default:
			return t
		}
	}
}

func (p *parser) term() test {
	switch word := p.accept("not", "!", "(", "less", "greater"); word {
	case "not", "!":
		return not(p.term())
	case "(":
		outer := p.last
		t := p.expression()
		p.require(")")
		p.last = outer
		return t
	case "less", "greater":
		p.last = qualifiers{}
		return packetLength.compare(map[string]bpf.JumpTest{"less": bpf.JumpLessOrEqual, "greater": bpf.JumpGreaterOrEqual}[word], p.number(p.take(), constants))
	}
	if p.peek(1) == "[" {
		p.last = qualifiers{}
		return p.comparison()
	}
	return p.primitive()
}

func (p *parser) primitive() test {
	var q qualifiers
	if word := p.peek(0); word == "ether" || protocol(word) != nil {
		q.protocol = p.take()
	}
	if q.direction = direction(p.accept("src", "dst")); q.direction != "" && p.pairsDirection(q.direction) {
		q.direction = direction("src " + p.take() + " dst")
		p.take()
	}
	q.kind = p.accept("host", "net", "port", "portrange", "proto")
	switch {
	case q == qualifiers{} && p.last == q:
		return p.expected("a protocol, host, net, port or portrange", p.take())
	case q == qualifiers{}:
		return p.value(p.last)
	case q == qualifiers{protocol: q.protocol} && q.protocol != "ether":
		p.last = qualifiers{}
		return protocol(q.protocol)
	}
	if p.last = q; p.peek(0) == "(" || p.peek(0) == "not" {
		return p.term()
	}
	return p.value(q)
}

// pairsDirection reports whether the rest of "src or dst" or "src and dst" follows.
func (p *parser) pairsDirection(first direction) bool {
	return (p.peek(0) == "and" || p.peek(0) == "or") && p.peek(1) == map[direction]string{"src": "dst", "dst": "src"}[first]
}

func (p *parser) value(q qualifiers) (t test) {
	switch word := p.take(); {
	case q.kind == "port", q.kind == "portrange":
		low, high := p.ports(word, q.kind == "portrange")
		t = onPorts(q.protocol, q.direction, low, high)
	case q.kind == "proto":
		t = p.carries(q, strings.TrimPrefix(word, `\`))
	case q.protocol == "ether" && q.kind != "net":
		mac, err := net.ParseMAC(word)
		if err != nil || len(mac) != 6 {
			return p.expected("a MAC address such as 02:00:00:00:00:11", word)
		}
		t = withMAC(q.direction, mac)
	default:
		if prefix := p.network(word, q.kind == "net"); prefix.IsValid() {
			t = inNetwork(q.protocol, q.direction, prefix)
		}
	}
	if t == nil {
		words := strings.Join(strings.Fields(fmt.Sprintf("%s %s %s", q.protocol, q.direction, q.kind)), " ")
		return p.fail(`the filter's %q does not go with its value; join a protocol and an address with "and"`, words)
	}
	return t
}

func (p *parser) ports(word string, isRange bool) (low, high uint32) {
	first, second, what := word, word, "a port's number"
	if isRange {
		first, second, _ = strings.Cut(word, "-")
		what = "a range of ports such as 2379-2380"
	}
	from, err1 := strconv.ParseUint(first, 0, 16)
	to, err2 := strconv.ParseUint(second, 0, 16)
	if err1 != nil || err2 != nil {
		p.expected(what, word)
	}
	return uint32(min(from, to)), uint32(max(from, to))
}

func (p *parser) carries(q qualifiers, word string) test {
	if q.direction != "" {
		return nil
	}
	if q.protocol == "ether" {
		return etherType.is(p.number(word, etherTypes))
	}
	number := p.number(word, ipProtocols)
	return map[string]test{"": either(overIPv4(number), overIPv6(number)), "ip": overIPv4(number), "ip6": overIPv6(number)}[q.protocol]
}

func (p *parser) network(word string, isNet bool) netip.Prefix {
	address, known := p.hosts[word]
	if !known {
		address, _ = netip.ParseAddr(word)
	}
	prefix, err := netip.ParsePrefix(word)
	switch {
	case address.IsValid():
		return netip.PrefixFrom(address, address.BitLen())
	case !isNet:
		p.expected("an IP address, or the name of a node that has one", word)
	case err != nil:
		p.expected("a network such as 10.42.0.0/16", word)
	case prefix != prefix.Masked():
		p.fail("the filter's %s is an address inside a network; write %s", word, prefix.Masked())
	}
	return prefix
}

func (p *parser) number(word string, names map[string]uint32) uint32 {
	if number, named := names[word]; named {
		return number
	}
	number, err := strconv.ParseUint(word, 0, 32)
	if err != nil {
		p.expected("a number", word)
	}
	return uint32(number)
}

// comparison reads PROTOCOL[OFFSET:SIZE] & MASK != VALUE.
func (p *parser) comparison() test {
	name := p.take()
	if protocol(name) == nil {
		return p.expected("a protocol such as ip or tcp", name)
	}
	p.require("[")
	place := p.take()
	offsetText, sizeText, sized := strings.Cut(place, ":")
	offset, size := p.number(offsetText, constants), map[string]int{"1": 1, "2": 2, "4": 4}[sizeText]
	if !sized {
		size = 1
	}
	if size == 0 || offset > math.MaxUint16 {
		return p.expected("an offset up to 65535, perhaps with :1, :2 or :4", place)
	}
	p.require("]")
	v, present := field(name, offset, size)
	if p.accept("&") != "" {
		v = v.masked(p.bits())
	}
	word := p.take()
	how, known := comparisons[word]
	if !known {
		return p.expected("a comparison such as == or !=", word)
	}
	return all(present, v.compare(how, p.union()))
}

// bits reads a number, or a union in brackets.
func (p *parser) bits() uint32 {
	if p.accept("(") == "" {
		return p.number(p.take(), constants)
	}
	defer p.require(")")
	return p.union()
}

func (p *parser) union() uint32 {
	bits := p.bits()
	for p.accept("|") != "" {
		bits |= p.bits()
	}
	return bits
}
