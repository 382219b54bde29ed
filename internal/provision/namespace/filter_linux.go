package namespace

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/provision"
)

const tableName = "keelson"

// partition replaces the hub's rules, in one transaction. A frame is marked with
// the side that it comes from, and dropped on its way to any other. The mark
// survives routing, so the gateway is no way around, and the gateway's own
// frames have none.
func partition(hub *netns, machines []provision.Machine) error {
	conn, err := nftables.New(nftables.WithNetNSFd(hub.fd()))
	if err != nil {
		return err
	}
	conn.FlushRuleset()
	if slices.ContainsFunc(machines, func(m provision.Machine) bool { return m.Partition != 0 }) {
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyBridge, Name: tableName})
		in := addChain(conn, table, "in", nftables.ChainTypeFilter, nftables.ChainHookPrerouting)
		out := addChain(conn, table, "out", nftables.ChainTypeFilter, nftables.ChainHookPostrouting)
		for _, m := range machines {
			side := binary.NativeEndian.AppendUint32(nil, uint32(m.Partition+1))
			conn.AddRule(linkRule(in, expr.MetaKeyIIFNAME, portName(m),
				&expr.Immediate{Register: 1, Data: side},
				&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}))
			conn.AddRule(linkRule(out, expr.MetaKeyOIFNAME, portName(m),
				&expr.Meta{Key: expr.MetaKeyMARK, Register: 1},
				&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, len(side))},
				&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: side},
				&expr.Verdict{Kind: expr.VerdictDrop}))
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("set the partitions, which needs a kernel with nftables for bridges: %w", err)
	}
	return nil
}

// masquerade gives all that leaves a router by one link that link's address.
func masquerade(router *netns, link string) error {
	conn, err := nftables.New(nftables.WithNetNSFd(router.fd()))
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: tableName})
	out := addChain(conn, table, "out", nftables.ChainTypeNAT, nftables.ChainHookPostrouting)
	conn.AddRule(linkRule(out, expr.MetaKeyOIFNAME, link, &expr.Masq{}))
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("set up NAT, which needs a kernel with nftables masquerading: %w", err)
	}
	return nil
}

func addChain(conn *nftables.Conn, table *nftables.Table, name string, kind nftables.ChainType, hook *nftables.ChainHook) *nftables.Chain {
	return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: nftables.ChainPriorityFilter})
}

// linkRule applies then to the packets of one link.
func linkRule(chain *nftables.Chain, direction expr.MetaKey, link string, then ...expr.Any) *nftables.Rule {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, link)
	match := []expr.Any{&expr.Meta{Key: direction, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: name}}
	return &nftables.Rule{Table: chain.Table, Chain: chain, Exprs: append(match, then...)}
}
