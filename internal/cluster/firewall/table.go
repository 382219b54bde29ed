package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// elementsPerMessage keeps a list within the 64 KiB of a netlink attribute.
	elementsPerMessage = 1000
	// largestBatch replaces the socket's own limit, which a few thousand members exceed.
	largestBatch  = 4 << 20
	loopbackIndex = 1
	// The places of a packet's fields, and their bits.
	portOffset, flagsOffset = 2, 13
	tcpSYN, tcpACK          = 0x02, 0x10
	// destinationNAT is IPS_DST_NAT in a connection's status.
	destinationNAT = 1 << 5
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "keelson"}

// family is where an IP version keeps a packet's source.
type family struct {
	protocol     byte
	offset, size uint32
	set          string
	key          nftables.SetDatatype
}

var families = []family{
	{unix.NFPROTO_IPV4, 12, net.IPv4len, "members4", nftables.TypeIPAddr},
	{unix.NFPROTO_IPV6, 8, net.IPv6len, "members6", nftables.TypeIP6Addr},
}

func (f family) has(address netip.Addr) bool { return address.BitLen() == int(f.size)*8 }

func (f family) source() []expr.Any {
	return append(metaIs(expr.MetaKeyNFPROTO, f.protocol), &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset, Len: f.size})
}

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func masked(mask ...byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
}

func metaIs(key expr.MetaKey, data ...byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, equals(data...)}
}

func transport(offset, size uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
}

func toPort(protocol byte, port uint16) []expr.Any {
	return append(metaIs(expr.MetaKeyL4PROTO, protocol), transport(portOffset, 2), equals(binary.BigEndian.AppendUint16(nil, port)...))
}

// batch is one transaction, so no packet ever meets half of the rules.
type batch struct{ *nftables.Conn }

// newBatch begins by deleting the table. Adding it first makes that succeed whether or not it was there.
func newBatch() (*batch, error) {
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error { return c.SetWriteBuffer(largestBatch) }))
	if err != nil {
		return nil, err
	}
	conn.DelTable(conn.AddTable(table))
	return &batch{conn}, nil
}

func (b *batch) rule(chain *nftables.Chain, verdict expr.Verdict, match ...expr.Any) {
	b.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(match, &verdict)})
}

var accept = expr.Verdict{Kind: expr.VerdictAccept}

func goTo(chain *nftables.Chain) expr.Verdict {
	return expr.Verdict{Kind: expr.VerdictGoto, Chain: chain.Name}
}

// install replaces the table.
func install(r Rules) error {
	b, err := newBatch()
	if err != nil {
		return err
	}
	b.AddTable(table)
	members, err := b.members(r.Members)
	if err != nil {
		return err
	}
	pods := b.pods(r, members)
	input := b.AddChain(&nftables.Chain{
		Table: table, Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	})
	b.rule(input, accept, metaIs(expr.MetaKeyIIF, binary.NativeEndian.AppendUint32(nil, loopbackIndex)...)...)
	for _, port := range r.TCP {
		// Only a connection's first packet is judged, so no change of the members cuts one.
		b.rule(input, goTo(pods), append(toPort(unix.IPPROTO_TCP, port), transport(flagsOffset, 1), masked(tcpSYN|tcpACK), equals(tcpSYN))...)
	}
	for _, port := range r.UDP {
		b.rule(input, goTo(members), toPort(unix.IPPROTO_UDP, port)...)
	}
	return b.Flush()
}

// members adds the chain that drops all but the members' packets. A drop, unlike a
// refusal, lets a node that is about to count get in with its next SYN.
func (b *batch) members(addresses []netip.Addr) (*nftables.Chain, error) {
	chain := b.AddChain(&nftables.Chain{Table: table, Name: "members"})
	for _, f := range families {
		set := &nftables.Set{Table: table, Name: f.set, KeyType: f.key}
		if err := b.AddSet(set, nil); err != nil {
			return nil, err
		}
		var elements []nftables.SetElement
		for _, address := range addresses {
			if f.has(address) {
				elements = append(elements, nftables.SetElement{Key: address.AsSlice()})
			}
		}
		for some := range slices.Chunk(elements, elementsPerMessage) {
			if err := b.SetAddElements(set, some); err != nil {
				return nil, err
			}
		}
		b.rule(chain, accept, append(f.source(), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID})...)
	}
	b.rule(chain, expr.Verdict{Kind: expr.VerdictDrop})
	return chain, nil
}

// pods adds the chain that lets pods and Services through, and leaves the rest to next.
func (b *batch) pods(r Rules, next *nftables.Chain) *nftables.Chain {
	chain := b.AddChain(&nftables.Chain{Table: table, Name: "pods"})
	for _, pods := range r.Pods {
		f := families[slices.IndexFunc(families, func(f family) bool { return f.has(pods.Addr()) })]
		b.rule(chain, accept, append(f.source(), masked(net.CIDRMask(pods.Bits(), pods.Addr().BitLen())...), equals(pods.Masked().Addr().AsSlice()...))...)
	}
	for _, prefix := range r.PodLinks {
		b.rule(chain, accept, metaIs(expr.MetaKeyIIFNAME, []byte(prefix)...)...)
	}
	// A NodePort may lead to a guarded port. A node without pods is spared connection tracking.
	if len(r.Pods) > 0 {
		bit := binary.NativeEndian.AppendUint32(nil, destinationNAT)
		b.rule(chain, accept, &expr.Ct{Register: 1, Key: expr.CtKeySTATUS}, masked(bit...), equals(bit...))
	}
	b.rule(chain, goTo(next))
	return chain
}

func uninstall() error {
	b, err := newBatch()
	if err != nil {
		return err
	}
	return b.Flush()
}

// installed is false too on a kernel without nftables.
func installed() bool {
	_, err := new(nftables.Conn).ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

// installedMembers returns what can be read of them.
func installedMembers() (members []netip.Addr) {
	for _, f := range families {
		elements, _ := new(nftables.Conn).GetSetElements(&nftables.Set{Table: table, Name: f.set, KeyType: f.key})
		for _, element := range elements {
			address, _ := netip.AddrFromSlice(element.Key)
			members = append(members, address)
		}
	}
	return members
}
