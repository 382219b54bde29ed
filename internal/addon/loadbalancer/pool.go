package loadbalancer

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// ledger hands out the pool. An address is free only once no status lists it, so
// two Services never have one, whichever write fails.
type ledger struct {
	pool config.Pool
	// holders names who has each address, and wishes has those that a Service asks for.
	holders map[netip.Addr]string
	wishes  map[netip.Addr]bool
}

func holderName(s *corev1.Service) string { return "the Service " + nameOf(s) }

// newLedger takes our Services, oldest first. A later claim here overrides an earlier one.
func (v view) newLedger(queue []*corev1.Service) ledger {
	l := ledger{pool: v.pool, holders: map[netip.Addr]string{}, wishes: map[netip.Addr]bool{}}
	for _, s := range slices.Backward(v.services) {
		for _, addr := range externalIPsOf(s) {
			l.holders[addr] = holderName(s)
		}
	}
	others, leased := slices.DeleteFunc(slices.Clone(v.services), ours), map[netip.Addr]bool{}
	for _, s := range slices.Backward(slices.Concat(others, queue)) {
		for _, addr := range addressesOf(s) {
			l.holders[addr], leased[addr] = holderName(s), reasonOf(s) == fromPool
		}
	}
	// The file does not name an address that a node has from DHCP. But a node
	// can claim any, so it takes none away that came from the pool.
	for _, node := range v.nodes {
		for _, addr := range v.addressesOfNode(node) {
			if !leased[addr] {
				l.holders[addr] = "the node " + node.Name
			}
		}
	}
	for _, s := range queue {
		wanted, _ := requested(s)
		for _, addr := range wanted {
			l.wishes[addr] = true
		}
	}
	return l
}

func (l ledger) decide(s *corev1.Service) *verdict {
	wanted, refusal := requested(s)
	if refusal != nil {
		return refusal
	}
	all := s.Spec.IPFamilyPolicy != nil && *s.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyRequireDualStack
	given := &verdict{reason: fromPool, message: "It has an address of its own, from addons.loadBalancer.pool."}
	for _, family := range s.Spec.IPFamilies {
		addr, lack := l.pick(s, family, wanted[family])
		switch {
		case lack == nil:
			given.addresses = append(given.addresses, addr)
		case all || wanted[family].IsValid():
			return lack
		case refusal == nil:
			refusal = lack
		}
	}
	if len(given.addresses) == 0 {
		return refusal
	}
	for _, addr := range given.addresses {
		l.holders[addr] = holderName(s)
	}
	return given
}

func (l ledger) pick(s *corev1.Service, family corev1.IPFamily, wanted netip.Addr) (netip.Addr, *verdict) {
	if wanted.IsValid() {
		return wanted, l.refuse(s, wanted)
	}
	for _, addr := range addressesOf(s) {
		if familyOf(addr) == family && l.refuse(s, addr) == nil {
			return addr, nil
		}
	}
	lack := "addons.loadBalancer.pool has no %s address; add some to it."
	for addr := range l.pool.Addresses(family == corev1.IPv6Protocol) {
		if l.holders[addr] == "" && !l.wishes[addr] {
			return addr, nil
		}
		lack = "Every %s address in addons.loadBalancer.pool is taken; add some to it, or delete a Service that has one."
	}
	return netip.Addr{}, pending(poolExhausted, lack, family)
}

func (l ledger) refuse(s *corev1.Service, addr netip.Addr) *verdict {
	if !l.pool.Has(addr) {
		return pending(unavailable, "It asks for %.60s, which is not in addons.loadBalancer.pool; add it there, or ask for another.", addr)
	}
	if holder := l.holders[addr]; holder != "" && holder != holderName(s) {
		return pending(unavailable, "It asks for %s, which %s has; ask for another.", addr, holder)
	}
	return nil
}
