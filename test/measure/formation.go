package main

import (
	"fmt"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

func measureFormation(t *trial, rounds int) {
	var one, three []time.Duration
	// Taking turns spreads whatever else the host does over both.
	for range rounds {
		one = append(one, timeFormation(t, 1))
		three = append(three, timeFormation(t, 3))
	}
	single := reportTimes("blank to ready, one control plane", one)
	triple := reportTimes("blank to ready, three control planes", three)
	report("three against one", "%.2f times", triple.Seconds()/single.Seconds())
}

// timeFormation times apply-config on blank nodes, and checks that it left them Ready voters.
func timeFormation(t *trial, count int) (took time.Duration) {
	t.sub(func(t *trial) {
		c := harness.Create(t, harness.Options{ControlPlanes: count, Blank: true})
		start := time.Now()
		c.Apply()
		took = time.Since(start)

		var nodes []string
		for i := range count {
			node := fmt.Sprint("cp", i+1)
			nodes = append(nodes, node)
			if role := c.Status(node).Etcd; role != "voter" {
				t.Fatalf("apply-config returned while %s had the etcd role %q", node, role)
			}
		}
		c.CheckNodes(nodes...)
	})
	return took
}
