// Command measure prints the figures of docs/performance.md. Each flag selects
// one measurement, and no flag selects them all:
//
//	go run ./test/measure -size -boot -formation -failover -upgrade -backup
//
// It needs the output of `make build`; -formation, -failover and -backup also
// need root, and -backup needs `make seaweedfs`. Run nothing else on the host meanwhile.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

func main() {
	os.Exit(run())
}

func run() int {
	var (
		size      = flag.Bool("size", false, "the size of the qcow2")
		boot      = flag.Bool("boot", false, "one node in QEMU: where the time to Ready goes, and its memory when idle, with and without the add-ons")
		formation = flag.Bool("formation", false, "from blank to ready, for one control plane and for three")
		failover  = flag.Bool("failover", false, "how long a worker's API calls fail after it loses its server")
		upgrade   = flag.Bool("upgrade", false, "one node in QEMU: its time out of service against a reboot, and the memory that staging takes")
		backup    = flag.Bool("backup", false, "time and peak memory of backup and restore, for 100 MB in etcd and then 1 GB")
		allRoles  = flag.Bool("all-roles", false, "give the node of -upgrade all three roles, and not etcd alone")
		rounds    = flag.Int("rounds", 3, "how often to repeat -formation, -failover and -upgrade")
		settle    = flag.Duration("settle", 2*time.Minute, "how long the node idles before -boot reads its memory")
		picture   = flag.String("screenshot", "", "measure nothing, and write a picture of osctl dashboard to this SVG `file`")
		verbose   = flag.Bool("v", false, "log each step")
	)
	flag.Parse()
	if *rounds < 1 || flag.NArg() > 0 {
		flag.Usage()
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if *picture != "" && !runTrial(ctx, *verbose, func(t *trial) { screenshot(t, *picture) }) {
		return 1
	}
	all := !slices.Contains([]bool{*size, *boot, *formation, *failover, *upgrade, *backup, *picture != ""}, true)
	for _, measurement := range []struct {
		selected bool
		measure  func(*trial)
	}{
		{*size, measureSize},
		{*boot, func(t *trial) { measureBoot(t, *settle) }},
		{*formation, func(t *trial) { measureFormation(t, *rounds) }},
		{*failover, func(t *trial) { measureFailover(t, *rounds) }},
		{*upgrade, func(t *trial) { measureUpgrade(t, *rounds, *allRoles) }},
		{*backup, measureBackup},
	} {
		if (all || measurement.selected) && !runTrial(ctx, *verbose, measurement.measure) {
			return 1
		}
	}
	return 0
}

func report(what, format string, args ...any) {
	fmt.Printf("%-46s %s\n", what, fmt.Sprintf(format, args...))
}

// reportTimes prints the median of the samples and then all of them, and returns the median.
func reportTimes(what string, samples []time.Duration) time.Duration {
	for i := range samples {
		samples[i] = samples[i].Round(10 * time.Millisecond)
	}
	sorted := slices.Sorted(slices.Values(samples))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	report(what, "%v, the median of %v", median, samples)
	return median
}

func measureSize(t *trial) {
	info, err := os.Stat(harness.Artifact(t, "keelson-amd64.qcow2"))
	if err != nil {
		t.Fatalf("%v", err)
		return
	}
	report("qcow2", "%.1f MB", float64(info.Size())/1e6)
}
