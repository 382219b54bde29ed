package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const hostPod = "host"

func measureBoot(t *trial, settle time.Duration) {
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	ready := harness.ReadyCondition(c.Node("cp1")).LastTransitionTime.Time
	services := c.Services("cp1")
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "cp1"))

	// All three times are by the node's clock. Those of the kernel and of Ready are whole seconds.
	kernel := time.Unix(int64(number(t, c.Exec(hostPod, "cat /proc/stat"), "btime")), 0)
	report("kernel start to Ready", "%v", ready.Sub(kernel))
	// A service's start is that of the process which still runs, so from the
	// earliest on there was never a moment with none.
	first := ready
	names := slices.SortedFunc(maps.Keys(services), func(a, b string) int { return services[a].Started.Compare(services[b].Started) })
	for _, name := range names {
		service := services[name]
		report("  "+name+" started", "at %.1fs, after %d restarts", service.Started.Sub(kernel).Seconds(), service.Restarts)
		if service.PID != 0 && service.Started.Before(first) {
			first = service.Started
		}
	}
	report("share with no upstream component running", "%.1f%%", 100*first.Sub(kernel).Seconds()/ready.Sub(kernel).Seconds())

	c.Eventually("metrics-server", func() error {
		_, err := c.TryKubectl("top", "nodes")
		return err
	})
	with := idleMemory(t, c, settle)
	report("idle memory, MemTotal - MemAvailable", "%.0f MiB, with the pod that reads it", with)
	reportOwnMemory(t, c)

	off := new(false)
	c.Edit(func(file *config.Cluster) {
		a := &file.Addons
		a.NetworkPolicy.Enabled, a.Storage.Enabled, a.LoadBalancer.Enabled, a.MetricsServer.Enabled = off, off, off, off
	})
	c.Apply()
	c.Kubectl("wait", "daemonset/keelson-metrics-server", "--namespace", "kube-system", "--for", "delete", "--timeout", c.Patience.String())
	without := idleMemory(t, c, settle)
	report("  with all add-ons switched off", "%.0f MiB, or %.0f MiB less", without, with-without)
}

// idleMemory is in MiB.
func idleMemory(t *trial, c *harness.Cluster, settle time.Duration) float64 {
	select {
	case <-time.After(settle):
	case <-t.Context().Done():
	}
	memory := c.Exec(hostPod, "cat /proc/meminfo")
	return (number(t, memory, "MemTotal") - number(t, memory, "MemAvailable")) / 1024
}

func reportOwnMemory(t *trial, c *harness.Cluster) {
	var rss, pss float64
	for _, process := range []struct{ name, pid string }{{"init", "1"}, {"machined", "$(pidof machined)"}} {
		usage := c.Exec(hostPod, fmt.Sprintf("cat /proc/%s/smaps_rollup", process.pid))
		r, p := number(t, usage, "Rss")/1024, number(t, usage, "Pss")/1024
		report("  "+process.name, "RSS %.1f MiB, PSS %.1f MiB", r, p)
		rss, pss = rss+r, pss+p
	}
	report("init and machined", "RSS %.1f MiB, PSS %.1f MiB", rss, pss)
}

// number reads a line such as "MemTotal: 123 kB" from a file of /proc.
func number(t *trial, text, key string) float64 {
	match := regexp.MustCompile(`(?m)^` + key + `:? +(\d+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in:\n%s", key, text)
		return 0
	}
	value, _ := strconv.ParseFloat(match[1], 64) // It is all digits.
	return value
}
