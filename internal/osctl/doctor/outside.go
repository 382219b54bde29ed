package doctor

import (
	"fmt"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

func (n *node) nameservers() (all, silent []string) {
	for _, server := range n.probes.GetNameservers() {
		if all = append(all, server.GetAddress()); server.GetOutcome() != answered {
			silent = append(silent, server.GetAddress())
		}
	}
	return all, silent
}

// nameservers finds nothing on a node that has none, which is at fault only once it needs a name.
func (d *diagnosis) nameservers(n *node) {
	all, silent := n.nameservers()
	f := Finding{Check: "dns", Mend: "Set nameservers in " + d.file + " to servers that answer, then run:", Command: "osctl apply-config" + onNodes}
	switch {
	case len(silent) == 0:
	case len(silent) == len(all):
		f.Severity, f.Cause = Error, fmt.Sprintf("No nameserver answers (%s), so neither the node nor its pods can look up a name outside the cluster.", some(silent))
		d.report(n.name, f, names, waitsOf("clock"))
	default:
		f.Severity, f.Cause = Warning, fmt.Sprintf("Not every nameserver answers, which can delay each lookup by seconds. Silent: %s.", some(silent))
		d.report(n.name, f)
	}
}

func (d *diagnosis) lookups(n *node) {
	_, silent := n.nameservers()
	for _, l := range n.probes.GetLookups() {
		// A lookup may run out of time at a silent server, before it gets to the next.
		late := l.GetOutcome() == doctorv1.Outcome_OUTCOME_TIMED_OUT && len(silent) > 0
		if l.GetOutcome() == answered || late || d.cause(n.name, names) != nil {
			continue
		}
		f := d.report(n.name, Finding{
			Check: "dns", Severity: Error, Cause: fmt.Sprintf("The name %s, from %s, %s.", l.GetName(), l.GetSetting(), unresolved(n)),
			Mend: "Correct the name, or nameservers, in " + d.file + ", then run:", Command: "osctl apply-config" + onNodes,
		})
		d.account(f, n.name, map[string][]part{"time.servers": {waitsOf("clock")}, "proxy.url": {proxy}, "backup.s3.endpoint": {uploads}}[l.GetSetting()]...)
	}
}

func unresolved(n *node) string {
	if all, _ := n.nameservers(); len(all) > 0 {
		return "does not resolve at " + some(all)
	}
	return "does not resolve, as the node has no nameserver"
}

func (d *diagnosis) pulls(n *node) {
	for _, r := range n.probes.GetRegistries() {
		stuck := keep(n.probes.GetContainers(), func(c *doctorv1.Container) bool { return c.GetRegistry() == r.GetHost() })
		switch {
		case r.GetOutcome() == answered:
			for _, c := range stuck {
				d.report(n.name, Finding{
					Check: "registry", Severity: Warning, Cause: fmt.Sprintf("%s cannot be pulled, though its registry answers.", c.GetImage()),
					Mend:    "Correct the image's name, or give the pod an imagePullSecret or the host a username under registries. For the registry's own words:",
					Command: fmt.Sprintf("kubectl describe pod -n %s %s", c.GetNamespace(), c.GetPod()),
				})
			}
		case r.GetOutcome() == doctorv1.Outcome_OUTCOME_PROXY_FAILED && d.cause(n.name, proxy) != nil:
		case r.GetOutcome() != doctorv1.Outcome_OUTCOME_UNTRUSTED && d.cause(n.name, names) != nil:
		default:
			d.report(n.name, d.registryFinding(n, r))
		}
	}
}

func (d *diagnosis) registryFinding(n *node, r *doctorv1.Registry) Finding {
	f := Finding{
		Check: "registry", Severity: Error,
		Mend: "Open the way to it, or set proxy, or a mirror under registries, in " + d.file + ". Without one, load the images by hand:", Command: "osctl images load FILE" + onNodes,
	}
	why := "it does not answer in time"
	switch r.GetOutcome() {
	case doctorv1.Outcome_OUTCOME_UNRESOLVED:
		why = "its name " + unresolved(n)
		f.Mend = "Correct the images' names, or nameservers in " + d.file + ". Where there is no registry, load the images by hand:"
	case doctorv1.Outcome_OUTCOME_UNTRUSTED:
		why = "the node does not trust its certificate"
		f.Mend, f.Command = "Renew that certificate, or give its ca under registries in "+d.file+" and run:", "osctl apply-config"+onNodes
	case doctorv1.Outcome_OUTCOME_PROXY_FAILED:
		why = "the proxy does not answer, or does not let the node through"
		f.Mend, f.Command = "Correct proxy in "+d.file+", or its password with osctl proxy-password, then run:", "osctl apply-config"+onNodes
	case doctorv1.Outcome_OUTCOME_REFUSED:
		why = "it refuses the connection"
	case doctorv1.Outcome_OUTCOME_NO_ROUTE:
		why = "there is no route to it"
	case doctorv1.Outcome_OUTCOME_BAD_ANSWER:
		why = "what answers there is no working registry with HTTPS"
	case doctorv1.Outcome_OUTCOME_UNSPECIFIED, doctorv1.Outcome_OUTCOME_ANSWERED, doctorv1.Outcome_OUTCOME_TIMED_OUT:
	}
	f.Cause = fmt.Sprintf("Pods cannot pull from %s: %s.", r.GetHost(), why)
	return f
}
