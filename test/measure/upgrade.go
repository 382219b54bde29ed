package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

// measureUpgrade compares upgrades with plain reboots of one node, in turns.
func measureUpgrade(t *trial, rounds int, allRoles bool) {
	options, node := harness.Options{QEMU: true, Etcd: 1}, "etcd1"
	if allRoles {
		options, node = harness.Options{QEMU: true, ControlPlanes: 1}, "cp1"
	}
	// With three, the next is never in the idle slot already.
	images := []harness.Image{harness.GoodImage(t, "v0.2.0"), harness.GoodImage(t, "v0.3.0"), harness.GoodImage(t, "v0.4.0")}
	sampling := harness.BuildImage(t, harness.Recipe{Name: "memory", Version: "v0.5.0", Changes: harness.Wrap(t, layout.Machined, "test/measure/testdata/memory")})
	c := harness.Create(t, options)
	c.Patience = 20 * time.Minute

	var reboots, upgrades []time.Duration
	for round := range rounds {
		reboots = append(reboots, outOfService(c, node, "reboot", "-n", node, "--timeout", c.Patience.String()))
		upgrades = append(upgrades, outOfService(c, node, c.UpgradeArgs(images[round%len(images)].File)...))
	}
	reboot, upgrade := reportTimes("out of service for a reboot", reboots), reportTimes("out of service for an upgrade", upgrades)
	report("an upgrade against a reboot", "%.2f times", upgrade.Seconds()/reboot.Seconds())

	c.Upgrade(sampling)
	measureStaging(t, c, node, images[rounds%len(images)])
}

// outOfService runs a command that reboots the node. It returns the time from
// the last status of the old boot that is ready, which comes after any drain, to
// the first of the next boot. A node on trial is not ready.
func outOfService(c *harness.Cluster, node string, args ...string) time.Duration {
	probe := c.Probe(node)
	defer probe.Close()
	before := probe.Status()
	if !before.GetReady() {
		c.Must(fmt.Errorf("%s is not ready: %v", node, before))
	}
	command := c.Start(args...)
	lastReady := time.Now()
	for start := lastReady; time.Since(start) < c.Patience && c.Context().Err() == nil; time.Sleep(250 * time.Millisecond) {
		switch status := probe.Status(); {
		case status.GetReady() && status.GetBootId() == before.GetBootId():
			lastReady = time.Now()
		case status.GetReady():
			took := time.Since(lastReady)
			command.Wait()
			return took
		case command.Exited():
			command.Wait()
		}
	}
	c.Must(fmt.Errorf("%s is not back after %s", node, command))
	return 0
}

// measureStaging needs a node that runs testdata/memory.
func measureStaging(t *trial, c *harness.Cluster, node string, image harness.Image) {
	const idle = 20 * time.Second
	seen := len(c.Console(node))
	time.Sleep(idle)
	before := c.Console(node)
	steps := c.FollowSteps(node)
	rollout := c.Start(c.UpgradeArgs(image.File)...)
	took := steps.Await(rollout, harness.StepStaged).At.Sub(steps.Await(rollout, harness.StepCheck).At)
	rollout.Wait()
	during, after, _ := strings.Cut(c.Console(node)[len(before):], "upgrade: "+harness.StepStaged)
	// The first line after the step has the samples from just before it.
	during += "\n" + memoryLine.FindString(after)

	report("staging", "%v", took.Round(100*time.Millisecond))
	for column, what := range []string{"MemTotal - MemAvailable", "the same plus dirty pages", "machined's anonymous memory"} {
		rest, peak := samples(t, before[seen:], column), samples(t, during, column)
		usual := rest[len(rest)/2]
		report("  "+what, "at most %.1f MiB above %.1f MiB", peak[len(peak)-1]-usual, usual)
	}
}

var memoryLine = regexp.MustCompile(`(?m)memory: (\d+) (\d+) (\d+)$`)

// samples returns one column of the console's lines on memory, in MiB and sorted.
func samples(t *trial, console string, column int) []float64 {
	var values []float64
	for _, match := range memoryLine.FindAllStringSubmatch(console, -1) {
		kib, _ := strconv.ParseFloat(match[column+1], 64) // It is all digits.
		values = append(values, kib/1024)
	}
	if len(values) == 0 {
		t.Fatalf("the console has no line on memory:\n%s", console)
	}
	slices.Sort(values)
	return values
}
