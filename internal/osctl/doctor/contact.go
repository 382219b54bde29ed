package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// down reports whether a node answers neither osctl nor any other node.
func (s *survey) down(n *node) bool {
	return errors.Is(n.err, client.ErrUnreachable) && !errors.Is(n.err, client.ErrLocked) && len(s.reaching(n.name, client.Port)) == 0
}

func (d *diagnosis) contact() {
	if !slices.ContainsFunc(d.nodes, func(n *node) bool { return !d.down(n) }) {
		for _, n := range d.nodes {
			d.report(n.name, Finding{
				Check: "contact", Severity: Error, Cause: "No node answers.",
				Mend:    fmt.Sprintf("Check that they are on, and that this machine reaches TCP port %d at the addresses in %s. Then wait for them:", client.Port, d.file),
				Command: "osctl status --wait",
			})
		}
		return
	}
	for _, n := range d.nodes {
		if n.err != nil {
			f := d.whyNoAnswer(n)
			f.Check, f.Severity = "contact", Error
			d.report(n.name, f, member, clusterWaits, serviceWaits)
		}
	}
}

func (d *diagnosis) whyNoAnswer(n *node) Finding {
	// osctl's own errors end in advice, for which there is a better here.
	why, _, _ := strings.Cut(client.Message(n.err), "; ")
	switch peers := d.reaching(n.name, client.Port); {
	case errors.Is(n.err, client.ErrBlank):
		return Finding{Cause: "The node is blank: it is new, or was wiped.", Mend: "Give it its config:", Command: "osctl apply-config" + onNodes}
	case errors.Is(n.err, client.ErrLocked):
		return Finding{Cause: "The node's disk is locked.", Mend: "Give it its recovery key:", Command: "osctl unlock" + onNodes}
	case reach.Refused(n.err):
		return Finding{
			Cause: "The node cannot be examined with this file and key: " + sentence(client.Message(n.err)),
			Mend:  "Check the addresses in " + d.file + ", and that your key is in its trust.people. Then ask again:", Command: "osctl status" + onNodes,
		}
	case d.down(n):
		return Finding{
			Cause: fmt.Sprintf("%s is down: %s.", n.name, why),
			Mend:  "Check its power, its cable and its address. If it is lost for good, take it out:", Command: "osctl remove " + n.name,
		}
	case len(peers) > 0:
		why += ", though its API port takes connections from " + some(peers)
	}
	return Finding{
		Cause: "The node does not answer osctl: " + sentence(why),
		Mend:  "Check its address in " + d.file + ", and the way there from this machine. If it is only overloaded, wait for it:", Command: "osctl status --wait" + onNodes,
	}
}

// rivals blames those outside the largest cluster, but only a person can say which is the real one.
func (d *diagnosis) rivals() {
	holders, largest := map[string][]string{}, ""
	for _, n := range d.nodes {
		if id := n.status.GetClusterId(); id != "" {
			if holders[id] = append(holders[id], n.name); len(holders[id]) > len(holders[largest]) {
				largest = id
			}
		}
	}
	for _, n := range d.nodes {
		if id := n.status.GetClusterId(); id != "" && id != largest {
			f := d.report(n.name, Finding{
				Check: "membership", Severity: Error,
				Cause: fmt.Sprintf("The node belongs to another cluster (%s) than %s (%s).", id, some(holders[largest]), largest),
				Mend:  "Make sure which of them holds your data, and wipe the nodes of the other. If that is this one:", Command: "osctl reset --force" + onNodes,
			}, member, clusterWaits)
			for _, other := range holders[largest] {
				d.account(f, other, clusterWaits)
			}
		}
	}
}

func (d *diagnosis) strays() {
	for _, n := range d.nodes {
		for _, name := range n.facts.GetJoined() {
			if d.node(name) == nil {
				d.report(name, Finding{
					Check: "drift", Severity: Warning, Cause: fmt.Sprintf("%s is in the cluster, but not in %s, and was not examined.", name, d.file),
					Mend: "Add it to the file, or take it out of the cluster:", Command: "osctl remove " + name,
				}, member)
			}
		}
	}
}
