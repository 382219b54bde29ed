package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

const (
	// stableTime is how long a healthy service must have run for the node to forget its exits.
	stableTime = 10 * time.Second
	// loopExits tells a loop from a mishap, for a pod and for a service that does get healthy.
	loopExits = 3
)

// sections are where the cluster file has the settings of a service.
var sections = map[string]string{"apiserver": "apiServer", "controller-manager": "controllerManager"}

func (d *diagnosis) faults(n *node) {
	for _, c := range n.facts.GetControllers() {
		for _, fault := range c.GetFaults() {
			f := Finding{Check: "config", Severity: Error, Cause: sentence(fault), Mend: "Correct that in " + d.file + ", then run:", Command: "osctl apply-config" + onNodes}
			// The supervisor begins each of its faults with the service's name.
			first, _, _ := strings.Cut(fault, " ")
			switch {
			case waitsOf(c.GetName()) != serviceWaits:
				d.report(n.name, f, waitsOf(c.GetName()))
			case d.cause(n.name, exitsOf(first)) == nil:
				f.Mend = fmt.Sprintf("Correct %s in %s, then run:", cmp.Or(sections[first], first), d.file)
				d.report(n.name, f, failing(first)...)
			}
		}
	}
}

// failing lists what a service that does not run accounts for.
func failing(service string) []part {
	parts := []part{exitsOf(service), serviceWaits}
	switch service {
	case "etcd":
		return append(parts, member, clusterWaits)
	case "containerd":
		return append(parts, exitsOf("kubelet"))
	case "apiserver":
		return append(parts, exitsOf("controller-manager"), exitsOf("scheduler"))
	}
	return parts
}

// etcdCrashes comes before the quorum is judged, and the other services after.
func (d *diagnosis) etcdCrashes(n *node) { d.crash(n, n.service("etcd")) }

func (d *diagnosis) crashes(n *node) {
	d.crash(n, n.service("containerd"))
	d.crash(n, n.service("apiserver"))
	for _, s := range n.facts.GetServices() {
		// These give up without an apiserver, whose absence is named where it begins.
		if len(n.facts.GetApiservers()) > 0 || !slices.Contains([]string{"controller-manager", "scheduler", "proxy", "flannel"}, s.GetName()) {
			d.crash(n, s)
		}
	}
}

func (d *diagnosis) crash(n *node, s *doctorv1.Service) {
	looping := s.GetExits() > 1 && !s.GetHealthy() || s.GetExits() >= loopExits && s.GetUptime().AsDuration() < stableTime
	// The count stands until the next exit, so a process that has since run for long is in no loop.
	if !looping || s.GetUptime().AsDuration() > 6*stableTime || d.cause(n.name, exitsOf(s.GetName())) != nil {
		return
	}
	f := Finding{
		Check: "crash-loop", Severity: Error, Cause: fmt.Sprintf("%s keeps exiting: %s", s.GetName(), sentence(s.GetLastExit())),
		Mend: "It is started again by itself once that is mended. Its log has more:", Command: "osctl logs " + s.GetName() + " --tail 50" + onNode,
	}
	if s.GetCustomized() {
		f.Mend = fmt.Sprintf("Check what %s sets under %s. Its log has more:", d.file, cmp.Or(sections[s.GetName()], s.GetName()))
	}
	d.report(n.name, f, failing(s.GetName())...)
}

func (d *diagnosis) podCrashes(n *node) {
	for _, c := range n.probes.GetContainers() {
		// Between two runs the reason is that of the last exit, and only then CrashLoopBackOff.
		failed := c.GetReason() == "CrashLoopBackOff" || c.GetExitCode() != 0 && c.GetReason() != ""
		if !failed || c.GetRestarts() < loopExits-1 || c.GetRegistry() != "" {
			continue
		}
		d.report(n.name, Finding{
			Check: "crash-loop", Severity: Warning,
			Cause: fmt.Sprintf("Container %s of pod %s/%s keeps exiting, last with status %d, after %d restarts.", c.GetName(), c.GetNamespace(), c.GetPod(), c.GetExitCode(), c.GetRestarts()),
			Mend:  "Mend the pod or its image. For its last words:", Command: fmt.Sprintf("kubectl logs -n %s %s -c %s", c.GetNamespace(), c.GetPod(), c.GetName()),
		})
	}
}
