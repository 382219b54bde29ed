package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	etcdPeerPort = 2380
	vxlanPort    = 8472
	// listenTime is how long after its start a service has surely opened its ports.
	listenTime = 30 * time.Second
)

type port struct {
	protocol string
	number   uint32
	// service listens on it. It is empty for machined.
	service, purpose string
}

func (p port) String() string {
	return fmt.Sprintf("%s port %d (%s)", strings.ToUpper(p.protocol), p.number, p.purpose)
}

var (
	serverPorts = []port{
		{"tcp", etcdPeerPort, "etcd", "etcd's peer port"},
		{"tcp", 2379, "etcd", "etcd's client port"},
		{"tcp", 6443, "apiserver", "the Kubernetes API"},
		{"tcp", client.Port, "", "the machine API"},
	}
	overlayPort = port{"udp", vxlanPort, "flannel", "the pod network"}
)

// block is a connection that failed though both its ends are up.
type block struct {
	from, to string
	port     port
}

// ports reports blocks by the node that has a share in the most of them, since a filter is likeliest to be there.
func (d *diagnosis) ports() {
	blocks, open := d.blocks()
	closed := func(b block) bool { return !open[b.port] }
	everywhere, targets := keep(blocks, closed), []string{}
	for _, b := range everywhere {
		targets = append(targets, b.to)
	}
	// Between two nodes, one of them is as good a place as any.
	if targets = distinct(targets); len(targets) > 2 {
		d.reportBlocks(targets, "between all nodes", everywhere)
		blocks = slices.DeleteFunc(blocks, closed)
	}
	for len(blocks) > 0 {
		shares, culprit := map[string]int{}, blocks[0].to
		for _, b := range blocks {
			// Filters mostly guard the way in, so that end wins a tie.
			shares[b.from] += 2
			shares[b.to] += 3
		}
		for _, n := range d.nodes {
			if shares[n.name] > shares[culprit] {
				culprit = n.name
			}
		}
		involved := func(b block) bool { return b.from == culprit || b.to == culprit }
		own := keep(blocks, involved)
		d.reportBlocks([]string{culprit}, way(culprit, own), own)
		blocks = slices.DeleteFunc(blocks, involved)
	}
}

// blocks also returns the ports on which some connection has succeeded.
func (d *diagnosis) blocks() (blocks []block, open map[port]bool) {
	open = map[port]bool{}
	for _, from := range d.nodes {
		for _, c := range from.probes.GetConnections() {
			to, p := d.target(from, c)
			if c.GetOutcome() == answered {
				open[p] = true
			} else if to != nil && !to.excused(p, c.GetOutcome()) {
				blocks = append(blocks, block{from.name, to.name, p})
			}
		}
	}
	return blocks, open
}

// excused reports whether a connection to the node may fail so on a sound network.
func (n *node) excused(p port, outcome doctorv1.Outcome) bool {
	// A node without an address may lie behind NAT, where nothing is meant to reach it.
	if n.err != nil || n.spec.Address == "" {
		return true
	}
	s := n.service(p.service)
	listens := p.service == "" || s.GetHealthy() || s.GetUptime().AsDuration() > listenTime
	return !listens && (outcome == doctorv1.Outcome_OUTCOME_REFUSED || p == overlayPort)
}

// target returns no node for a connection that says nothing about the network.
func (d *diagnosis) target(from *node, c *doctorv1.Connection) (*node, port) {
	if c.GetNode() == "" {
		i := slices.IndexFunc(d.nodes, func(n *node) bool { return n.facts.GetOverlayAddress() == c.GetAddress() })
		if i < 0 || from.spec.Address == "" || !from.service(overlayPort.service).GetHealthy() {
			return nil, port{}
		}
		return d.nodes[i], overlayPort
	}
	to := d.node(c.GetNode())
	if i := slices.IndexFunc(serverPorts, func(p port) bool { return p.number == c.GetPort() }); i >= 0 {
		return to, serverPorts[i]
	}
	if to == nil || to.facts.GetKubeletPort() != c.GetPort() {
		return nil, port{}
	}
	return to, port{"tcp", c.GetPort(), "kubelet", "the kubelet"}
}

// way says where blocks lie that all begin or end at one node.
func way(culprit string, blocks []block) string {
	var in, out []string
	for _, b := range blocks {
		if b.to == culprit {
			in = append(in, b.from)
		} else {
			out = append(out, b.to)
		}
	}
	if len(in) > 0 && len(out) > 0 {
		return fmt.Sprintf("between %s and %s", culprit, some(distinct(slices.Concat(in, out))))
	}
	return fmt.Sprintf("from %s to %s", cmp.Or(some(distinct(in)), culprit), cmp.Or(some(distinct(out)), culprit))
}

func (d *diagnosis) reportBlocks(nodes []string, way string, blocks []block) {
	var ports, filters []string
	for _, b := range blocks {
		ports, filters = append(ports, b.port.String()), append(filters, fmt.Sprintf("%s port %d", b.port.protocol, b.port.number))
	}
	ports = distinct(ports)
	f := Finding{
		Check: "ports", Severity: Error, Cause: fmt.Sprintf("%s is blocked %s.", ports[0], way),
		Mend:    "Let it through the firewall, security group or route between them. To see whether the packets arrive:",
		Command: fmt.Sprintf("osctl pcap '%s' --duration 30s -w blocked.pcap%s", strings.Join(distinct(filters), " or "), onNode),
	}
	if len(ports) > 1 {
		f.Cause = fmt.Sprintf("The network is cut %s, for %s.", way, strings.Join(ports, ", "))
	}
	f.Nodes = nodes
	found := d.report(nodes[0], f)
	for _, b := range blocks {
		if b.port != overlayPort && b.port.service != "kubelet" {
			d.account(found, b.from, clusterWaits)
		}
		if b.port.number == etcdPeerPort {
			d.account(found, b.from, member)
			d.account(found, b.to, member)
		}
	}
}

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func keep[T any](list []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !wanted(item) })
}
