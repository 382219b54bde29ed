package doctor

import (
	"fmt"
	"time"

	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

const (
	// fullBytes is where the node itself stops calling a partition usable.
	fullBytes = 2 << 20
	// lowPercent is where a kubelet starts to evict pods.
	lowPercent = 15
	// sharedLowBytes also has to be passed in namespaces, where the disk is the host's and nothing is evicted.
	sharedLowBytes = 1 << 30

	// These are etcd's heartbeat interval and election timeout.
	slowSync    = 100 * time.Millisecond
	stalledSync = time.Second
)

// writers are the parts that fail once a partition is full.
var writers = map[string][]part{
	"META":  {waitsOf("disks")},
	"STATE": {waitsOf("disks")},
	"ETCD":  {waitsOf("disks"), exitsOf("etcd"), member},
	"DATA":  {waitsOf("disks"), exitsOf("containerd"), exitsOf("kubelet")},
}

func (d *diagnosis) space(n *node) {
	for _, v := range n.facts.GetVolumes() {
		f := Finding{
			Check: "disk-space", Severity: Error,
			Mend: "Delete what takes the space, or give the node a larger disk. To see what that is:", Command: "osctl du " + v.GetPath() + onNodes,
		}
		size := v.GetUsedBytes() + v.GetFreeBytes()
		switch {
		case v.GetFreeBytes() < fullBytes:
			f.Cause = fmt.Sprintf("%s is full: %s of %s is free.", volumeName(v), bytes(v.GetFreeBytes()), bytes(size))
		case v.GetInodes() > 0 && v.GetFreeInodes() == 0:
			f.Cause = fmt.Sprintf("%s is full: it has room for no more files.", volumeName(v))
		case v.GetFreeBytes() < size/100*lowPercent && (n.status.GetRootHash() != "" || v.GetFreeBytes() < sharedLowBytes):
			f.Severity, f.Cause = Warning, fmt.Sprintf("%s is nearly full: %s of %s is free.", volumeName(v), bytes(v.GetFreeBytes()), bytes(size))
			d.report(n.name, f)
			continue
		default:
			continue
		}
		d.report(n.name, f, writers[v.GetName()]...)
	}
}

func volumeName(v *doctorv1.Volume) string {
	if _, builtIn := writers[v.GetName()]; builtIn {
		return "The " + v.GetName() + " partition"
	}
	return "The disk of " + v.GetName()
}

func bytes(n uint64) string {
	if n < 1<<30 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
}

func (d *diagnosis) latency(n *node) {
	took := n.probes.GetEtcdSync().AsDuration()
	if took < slowSync {
		return
	}
	f := Finding{
		Check: "disk-latency", Severity: Warning,
		Cause: fmt.Sprintf("A synced write to etcd's disk takes %s or more, and etcd needs about 10ms.", took.Round(time.Millisecond)),
		Mend:  "Move the node to a faster disk, or stop what keeps this one busy. To see what runs:", Command: "osctl processes" + onNodes,
	}
	if took < stalledSync {
		d.report(n.name, f)
		return
	}
	f.Severity = Error
	d.report(n.name, f, member)
}
