package doctor

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

const (
	// skew is twice what etcd complains of.
	skew = 2 * time.Second
	// grossSkew is where tokens and the kubelets' certificates start to be refused.
	grossSkew = 5 * time.Minute
	day       = 24 * time.Hour
	// caNotice is the most warning that the expiry of an extra CA gets.
	caNotice = 30 * day
)

// clocks holds each node against the cluster's time. That this machine is a little off is no fault of the cluster.
func (d *diagnosis) clocks() {
	nodes := keep(d.nodes, func(n *node) bool { return n.facts != nil })
	if len(nodes) == 0 {
		return
	}
	reference, whose := referenceClock(nodes)
	for _, n := range nodes {
		off := n.ahead - reference.ahead
		if off.Abs() < skew+n.slack+reference.slack {
			continue
		}
		f := Finding{
			Check: "clock", Severity: Warning, Cause: fmt.Sprintf("The clock is %s %s.", apart(off), whose),
			Mend: "Name NTP servers that agree, and that the node reaches, in time.servers in " + d.file + ", then run:", Command: "osctl apply-config" + onNodes,
		}
		if !n.facts.GetClockSynced() {
			f.Cause += " No NTP server has set it."
		}
		if off.Abs() < grossSkew {
			d.report(n.name, f)
			continue
		}
		f.Severity = Error
		d.report(n.name, f, dates, waitsOf("clock"))
	}
}

// referenceClock is the median of the nodes that NTP has set, or else of all.
// If no NTP server vouches for that one and it is far from this machine's, this machine's counts.
func referenceClock(nodes []*node) (reference *node, whose string) {
	voters := keep(nodes, func(n *node) bool { return n.facts.GetClockSynced() })
	synced := len(voters) > 0
	if !synced {
		voters = slices.Clone(nodes)
	}
	slices.SortStableFunc(voters, func(a, b *node) int { return cmp.Compare(a.ahead, b.ahead) })
	reference = voters[len(voters)/2]
	if other := voters[(len(voters)-1)/2]; other.ahead.Abs() < reference.ahead.Abs() {
		reference = other
	}
	if !synced && reference.ahead.Abs() > grossSkew {
		return &node{}, "that of the machine that osctl runs on"
	}
	return reference, "that of " + reference.name
}

func apart(d time.Duration) string {
	if d < 0 {
		return span(-d) + " behind"
	}
	return span(d) + " ahead of"
}

func span(d time.Duration) string {
	if d >= 2*day {
		return fmt.Sprintf("%d days", d/day)
	}
	return d.Round(time.Second).String()
}

// certificates goes by the node's clock, as its renewals do.
func (d *diagnosis) certificates(n *node) {
	if d.cause(n.name, dates) != nil {
		return
	}
	now := n.facts.GetTime().AsTime()
	for _, c := range n.facts.GetCertificates() {
		f := Finding{Check: "certificate", Severity: Error, Mend: "Have the node ask for a new one:", Command: "osctl restart machined" + onNodes}
		if c.GetName() == kubeletClient {
			f.Command = "osctl restart kubelet" + onNodes
		}
		switch left := c.GetNotAfter().AsTime().Sub(now); {
		case c.GetNotAfter() == nil:
			f.Cause = fmt.Sprintf("The %s certificate is missing or damaged.", c.GetName())
		case left <= 0:
			f.Cause = fmt.Sprintf("The %s certificate expired %s ago.", c.GetName(), span(-left))
		case left < overdue(c, n.facts.GetCertificateLifetime().AsDuration()):
			f.Severity, f.Cause = Warning, fmt.Sprintf("The %s certificate expires in %s, and should have been renewed by now.", c.GetName(), span(left))
		default:
			continue
		}
		if found := d.report(n.name, f); f.Severity == Error {
			d.account(found, n.name, clusterWaits)
		}
	}
}

const kubeletClient = "kubelet-client"

// overdue is half of the life that a certificate has left when it is renewed at the latest.
func overdue(c *doctorv1.Certificate, lifetime time.Duration) time.Duration {
	switch c.GetName() {
	case kubeletClient:
		return c.GetNotAfter().AsTime().Sub(c.GetNotBefore().AsTime()) / 20
	case "kubelet-bootstrap":
		return min(lifetime, day) / 4
	}
	return lifetime / 4
}

// extraCAs takes an entry to last as long as its last certificate, since bundles often keep old ones.
func (d *diagnosis) extraCAs(n *node) {
	for _, bundle := range n.spec.ExtraCAs {
		var last *x509.Certificate
		for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
			if ca, err := x509.ParseCertificate(block.Bytes); err == nil && (last == nil || ca.NotAfter.After(last.NotAfter)) {
				last = ca
			}
		}
		if last == nil || last.NotAfter.Sub(d.now) > min(caNotice, last.NotAfter.Sub(last.NotBefore)/10) {
			continue
		}
		d.report(n.name, Finding{
			Check: "certificate", Severity: Warning,
			Cause: fmt.Sprintf("The CA %q in extraCAs is valid only until %s.", last.Subject.CommonName, last.NotAfter.UTC().Format(time.RFC3339)),
			Mend:  "Replace or remove it in " + d.file + ", then run:", Command: "osctl apply-config" + onNodes,
		})
	}
}
