package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func (d *diagnosis) alarms(n *node) {
	etcd := n.facts.GetEtcd()
	quota := Finding{
		Check: "etcd", Mend: "Delete Kubernetes objects that are not needed, or raise etcd.args.quota-backend-bytes in " + d.file + " and run:", Command: "osctl apply-config",
	}
	switch {
	case etcd.GetCorrupt():
		d.report(n.name, Finding{
			Check: "etcd", Severity: Error, Cause: "etcd's members differ in their data, and it serves nobody.",
			Mend: "A member that the majority disagrees with is replaced by itself. If this lasts, go back to a backup:", Command: "osctl restore --from BACKUP",
		}, member, clusterWaits)
	case etcd.GetFull():
		quota.Severity, quota.Cause = Error, "etcd is at its quota, and takes no writes."
		d.accountForAll(d.report(n.name, quota))
	case etcd.GetFullness() > 0:
		quota.Severity, quota.Cause = Warning, fmt.Sprintf("etcd's database has reached %d%% of its quota.", etcd.GetFullness())
		d.report(n.name, quota)
	}
}

// accountForAll is for a cause that takes Kubernetes down on every node.
func (d *diagnosis) accountForAll(f *Finding) {
	for _, n := range d.nodes {
		d.account(f, n.name, clusterWaits, exitsOf("apiserver"), exitsOf("controller-manager"), exitsOf("scheduler"))
	}
}

func (n *node) inQuorum() bool {
	if n.facts == nil {
		return n.status.GetReady() && n.status.GetEtcd() == machinev1.EtcdRole_ETCD_ROLE_VOTER
	}
	// The member's last answer stands for some seconds after its process has gone.
	return n.facts.GetEtcd().GetHealthy() && n.service("etcd").GetHealthy()
}

// voters prefers the list of a member in the quorum, and falls back on what each node says of itself.
func (d *diagnosis) voters() (voters []string) {
	var listed []*doctorv1.Member
	for _, n := range d.nodes {
		if members := n.facts.GetMembers(); len(members) > 0 && (listed == nil || n.inQuorum()) {
			listed = members
		}
		if n.status.GetEtcd() == machinev1.EtcdRole_ETCD_ROLE_VOTER || n.err != nil && n.has(config.RoleEtcd) {
			voters = append(voters, n.name)
		}
	}
	if listed != nil {
		voters = nil
	}
	for _, m := range listed {
		if !m.GetLearner() {
			voters = append(voters, m.GetName())
		}
	}
	return voters
}

// quorum adds what it means for etcd to the causes that are known, and is a finding only where there is none.
func (d *diagnosis) quorum() {
	if !slices.ContainsFunc(d.nodes, func(n *node) bool { return n.status.GetClusterId() != "" }) {
		return
	}
	voters := d.voters()
	out := slices.DeleteFunc(slices.Clone(voters), func(name string) bool {
		if n := d.node(name); n != nil && n.err == nil {
			return n.inQuorum()
		}
		// A member that osctl cannot ask gets the benefit of the doubt, if it listens.
		return len(d.reaching(name, etcdPeerPort)) > 0
	})
	switch {
	case len(out) == 0:
	case slices.ContainsFunc(d.nodes, (*node).inQuorum):
		d.weakened(voters, out)
	default:
		d.lost(voters, out)
	}
}

func (d *diagnosis) weakened(voters, out []string) {
	for _, name := range out {
		f := d.cause(name, member)
		if f == nil {
			f = d.report(name, Finding{
				Check: "quorum", Severity: Error, Cause: "The node's etcd member is not part of the quorum.",
				Mend: "Read why with osctl logs etcd, or start it again:", Command: "osctl restart etcd" + onNodes,
			})
		}
		d.account(f, name, member, clusterWaits)
	}
	for _, name := range out {
		note(d.cause(name, member), fmt.Sprintf("etcd still has its quorum, with %d of %d voters.", len(voters)-len(out), len(voters)))
	}
}

func (d *diagnosis) lost(voters, out []string) {
	known := keep(out, func(name string) bool { return d.cause(name, member) != nil })
	if len(voters)-len(known) > len(voters)/2 {
		for _, name := range out {
			if d.cause(name, member) == nil {
				d.accountForAll(d.report(name, Finding{
					Check: "quorum", Severity: Error, Cause: fmt.Sprintf("etcd has no quorum, which takes %d of its %d voters.", len(voters)/2+1, len(voters)),
					Mend: "Nothing else was found that explains it. Read why:", Command: "osctl logs etcd --tail 50" + onNode,
				}))
			}
		}
		return
	}
	from := "BACKUP"
	if slices.ContainsFunc(d.nodes, func(n *node) bool { return n.status.GetEtcd() == machinev1.EtcdRole_ETCD_ROLE_VOTER }) {
		from = "survivor"
	}
	for _, name := range known {
		f := d.cause(name, member)
		note(f, "etcd has lost its quorum, and Kubernetes is down until it is back.")
		d.accountForAll(f)
		// Removing a member, or putting a blank node in its place, takes a quorum.
		if n := d.node(name); n == nil || d.down(n) || errors.Is(n.err, client.ErrBlank) {
			f.Mend = "Bring back the members that are down: check their power, cables and addresses. If too many are lost for good, rebuild etcd:"
			f.Command = "osctl restore --from " + from
		}
	}
}

// note adds a consequence for etcd to a cause, which makes an error of it.
func note(f *Finding, consequence string) {
	if f.Severity = Error; !strings.HasSuffix(f.Cause, consequence) {
		f.Cause += " " + consequence
	}
}
