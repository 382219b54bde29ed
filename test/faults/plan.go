package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Kind is what happens to a node.
type Kind string

// The first four pass, and are undone by the suite. The others change the cluster.
const (
	Cut         Kind = "cut"
	Crash       Kind = "crash"
	Freeze      Kind = "freeze"
	Partition   Kind = "partition"
	Wipe        Kind = "wipe"
	Add         Kind = "add"
	Remove      Kind = "remove"
	RemoveDead  Kind = "cut and remove"
	Reconfigure Kind = "reconfigure"
)

// deck is dealt once for each seed.
var deck = []Kind{
	Cut, Cut, Cut, Cut, Crash, Crash, Freeze, Freeze, Freeze, Partition, Partition, Partition, Partition,
	Wipe, Add, Add, Remove, RemoveDead, Reconfigure, Reconfigure,
}

// Passes reports whether the suite undoes it.
func (k Kind) Passes() bool { return k == Cut || k == Crash || k == Freeze || k == Partition }

// Fault is one blow.
type Fault struct {
	Kind Kind
	Node string
	// Service is the one that crashes or gets other flags.
	Service string
	// Hold is how long the suite waits before it goes on.
	Hold time.Duration
}

func (f Fault) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Kind, f.Node, f.Service))
}

// Round is one change, or passing faults that overlap, which may cost the quorum. After each the cluster has to be healthy.
type Round []Fault

// The cluster that a plan starts from.
const (
	ControlPlanes = 3
	Workers       = 1
)

// IsServer tells a control plane by its name.
func IsServer(node string) bool { return strings.HasPrefix(node, "cp") }

type planner struct {
	*rand.Rand
	servers, workers []string
	// named counts the machines so far, so that no name comes twice.
	named int
}

// Plan returns the faults of a seed.
func Plan(seed uint64) (rounds []Round) {
	p := &planner{Rand: rand.New(rand.NewPCG(seed, 0)), servers: []string{"cp1", "cp2", "cp3"}, workers: []string{"w1"}, named: ControlPlanes}
	cards := slices.Clone(deck)
	p.Shuffle(len(cards), func(i, j int) { cards[i], cards[j] = cards[j], cards[i] })
	for len(cards) > 0 {
		fault, possible := p.deal(cards[0])
		if !possible {
			// It comes again after an Add, of which there are as many as removals.
			cards = append(cards[1:], cards[0])
			continue
		}
		cards = cards[1:]
		if last := len(rounds) - 1; last >= 0 && rounds[last].takes(fault) {
			rounds[last] = append(rounds[last], fault)
		} else {
			rounds = append(rounds, Round{fault})
		}
	}
	return rounds
}

func (r Round) takes(f Fault) bool {
	return f.Kind.Passes() && r[0].Kind.Passes() && !slices.ContainsFunc(r, func(other Fault) bool { return other.Node == f.Node })
}

func (p *planner) pick(from ...string) string { return from[p.IntN(len(from))] }

func (p *planner) deal(kind Kind) (f Fault, possible bool) {
	f = Fault{Kind: kind, Node: p.pick(slices.Concat(p.servers, p.servers, p.workers)...)}
	// Of two members, one that is lost for good takes the quorum with it.
	spare := len(p.servers) > 2
	switch kind {
	case Add:
		if p.named++; len(p.servers) < 4 {
			f.Node = fmt.Sprint("cp", p.named)
			p.servers = append(p.servers, f.Node)
		} else {
			f.Node = fmt.Sprint("w", p.named)
			p.workers = append(p.workers, f.Node)
		}
	case Wipe:
		return f, spare || !IsServer(f.Node)
	case Remove, RemoveDead:
		if IsServer(f.Node) && !spare || !IsServer(f.Node) && len(p.workers) == 1 {
			return f, false
		}
		gone := func(node string) bool { return node == f.Node }
		p.servers, p.workers = slices.DeleteFunc(p.servers, gone), slices.DeleteFunc(p.workers, gone)
	default:
		p.detail(&f)
	}
	return f, true
}

func (p *planner) detail(f *Fault) {
	if f.Kind.Passes() {
		f.Hold = time.Duration(500+p.IntN(7000)) * time.Millisecond
	}
	if f.Kind != Crash && f.Kind != Reconfigure {
		return
	}
	services := []string{"kubelet"}
	if IsServer(f.Node) {
		services = []string{"etcd", "apiserver"}
	}
	if f.Kind == Crash {
		services = append(services, "machined")
	}
	f.Service = p.pick(services...)
}
