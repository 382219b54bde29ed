package doctor

import (
	"cmp"
	"slices"
	"strings"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

const answered = doctorv1.Outcome_OUTCOME_ANSWERED

// In a Command, these stand for all of the finding's nodes, and for the first.
const (
	onNodes = " -n {nodes}"
	onNode  = " -n {node}"
)

// A part is something on a node that a finding can account for.
type part string

// The parts, beside those from waitsOf and exitsOf.
const (
	// member is the node's absence from etcd's quorum.
	member part = "member"
	// names are its lookups.
	names part = "names"
	// proxy is its way through the proxy, and uploads are those of its backups.
	proxy   part = "proxy"
	uploads part = "uploads"
	// dates are those in its certificates.
	dates part = "dates"
	// clusterWaits are those of joining the cluster, and so of all etcd and Kubernetes.
	clusterWaits part = "waits of join"
	// serviceWaits are those for a service, and for whatever needs one.
	serviceWaits part = "waits of services"
)

func waitsOf(controller string) part { return part("waits of " + controller) }
func exitsOf(service string) part    { return part("exits of " + service) }

type place struct {
	node string
	part part
}

type diagnosis struct {
	*survey
	findings []*Finding
	causes   map[place]*Finding
}

// diagnose returns errors before warnings, and otherwise causes before what they could cause.
func diagnose(s *survey) []Finding {
	d := &diagnosis{survey: s, causes: map[place]*Finding{}}
	each := func(check func(*node)) func() {
		return func() {
			for _, n := range s.nodes {
				check(n)
			}
		}
	}
	for _, check := range []func(){
		d.contact, d.rivals, d.strays,
		each(d.space), each(d.faults), d.ports, d.clocks, each(d.nameservers), each(d.lookups), each(d.certificates), each(d.latency),
		each(d.etcdCrashes), each(d.alarms), d.quorum, each(d.crashes), d.waits,
		each(d.pulls), each(d.podCrashes), each(d.extraCAs), d.versions, each(d.drift), each(d.deployed), each(d.backups),
		each(d.addons),
	} {
		check()
	}
	findings := make([]Finding, len(d.findings))
	for i, f := range d.findings {
		findings[i] = *f
		findings[i].Command = strings.NewReplacer("{nodes}", strings.Join(f.Nodes, ","), "{node}", f.Nodes[0]).Replace(f.Command)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return findings
}

// report adds a finding on a node, and has it account for parts of that node. Nodes with the same one share it.
func (d *diagnosis) report(node string, f Finding, parts ...part) *Finding {
	i := slices.IndexFunc(d.findings, func(old *Finding) bool { return old.Cause == f.Cause && old.Command == f.Command })
	if i < 0 {
		i, d.findings = len(d.findings), append(d.findings, &f)
	}
	shared := d.findings[i]
	if !slices.Contains(shared.Nodes, node) {
		shared.Nodes = append(shared.Nodes, node)
	}
	d.account(shared, node, parts...)
	return shared
}

// account leaves a part to the first finding that claimed it.
func (d *diagnosis) account(f *Finding, node string, parts ...part) {
	for _, p := range parts {
		d.causes[place{node, p}] = cmp.Or(d.cause(node, p), f)
	}
}

func (d *diagnosis) cause(node string, p part) *Finding { return d.causes[place{node, p}] }
