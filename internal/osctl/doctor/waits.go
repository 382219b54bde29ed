package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// probed are the edges that the graph lacks, as they run through a process and not a resource.
var probed = map[string][]string{
	"services":           {"etcd-status"},
	"etcd-balancer":      {"services"},
	"machine-balancer":   {"services"},
	"apiserver-balancer": {"services"},
}

// waits takes the control planes first: the others may only be waiting for them.
func (d *diagnosis) waits() {
	var outage *Finding
	all := true
	for _, n := range d.nodes {
		if n.has(config.RoleControlPlane) {
			cause := d.firstWaits(n)
			outage, all = cmp.Or(outage, cause), all && cause != nil
		}
	}
	for _, n := range d.nodes {
		if n.has(config.RoleControlPlane) {
			continue
		}
		if all && outage != nil && n.has(config.RoleWorker) && len(n.facts.GetApiservers()) == 0 {
			d.account(outage, n.name, clusterWaits)
		}
		d.firstWaits(n)
	}
}

// firstWaits reports the blocked controllers that depend on no other that is
// blocked or accounted for. It returns a cause of the node's trouble, if it has any.
//
// The graph has cycles. The node lists causes first, so only the edges that run forward count.
func (d *diagnosis) firstWaits(n *node) (first *Finding) {
	if n.facts == nil || slices.ContainsFunc(n.status.GetWaitingFor(), goingDown) {
		return d.statusWait(n)
	}
	stuck, stale := map[string]bool{}, map[string]bool{}
	for _, c := range n.facts.GetControllers() {
		cause := d.cause(n.name, waitsOf(c.GetName()))
		follows := slices.ContainsFunc(c.GetInputs(), func(kind string) bool { return stale[kind] }) ||
			slices.ContainsFunc(probed[c.GetName()], func(name string) bool { return stuck[name] })
		if cause == nil && !follows && n.blocked(c) {
			cause = d.report(n.name, waitFinding(c))
		}
		if first = cmp.Or(first, cause); cause == nil && !follows {
			continue
		}
		stuck[c.GetName()] = true
		for _, kind := range c.GetOutputs() {
			stale[kind] = true
		}
	}
	return first
}

// blocked lets the wait for a service yield to any that knows its own mend. A
// service needs more than the graph shows, as flannel does its Node.
func (n *node) blocked(c *doctorv1.Controller) bool {
	knows := func(c *doctorv1.Controller) bool { return slices.ContainsFunc(c.GetWaits(), advised.MatchString) }
	if waitsOf(c.GetName()) == serviceWaits && !knows(c) && slices.ContainsFunc(n.facts.GetControllers(), knows) {
		return false
	}
	return len(c.GetWaits()) > 0
}

func goingDown(w *machinev1.Wait) bool { return w.GetController() == "power" }

// statusWait is for a node whose graph is not known, or is being torn down.
func (d *diagnosis) statusWait(n *node) *Finding {
	cause := d.cause(n.name, clusterWaits)
	if waits := n.status.GetWaitingFor(); cause == nil && len(waits) > 0 {
		return d.report(n.name, waitFinding(&doctorv1.Controller{Name: waits[0].GetController(), Waits: []string{waits[0].GetReason()}}))
	}
	return cause
}

// advised matches the command that many waits name.
var advised = regexp.MustCompile("(?:: |`)(osctl [^`;,]+)")

func waitFinding(c *doctorv1.Controller) Finding {
	reason := c.GetWaits()[0]
	f := Finding{
		Check: "wait", Severity: Error, Cause: "The " + c.GetName() + " controller waits for " + sentence(reason),
		Mend: "A node that is starting needs only time. If this lasts, read its log:", Command: "osctl logs machined --tail 50" + onNode,
	}
	if found := advised.FindStringSubmatch(reason); found != nil {
		// It gets no -n, as the node that waits need not be the one to act on.
		f.Mend, f.Command = "If this lasts, do as it says:", found[1]
	} else if service, ok := strings.CutSuffix(reason, " to become healthy"); ok {
		f.Command = "osctl logs " + service + " --tail 50" + onNode
	}
	return f
}
