package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

const probePod = "probe"

var controlPlanes = []string{"cp1", "cp2", "cp3"}

// success is a line of the probe's log. Nodes in namespaces share our clock.
type success struct {
	Time   time.Time `json:"time"`
	Server string    `json:"server"`
}

func measureFailover(t *trial, rounds int) {
	c := harness.Create(t, harness.Options{ControlPlanes: len(controlPlanes), Workers: 1})
	c.LoadDemo("-n", "w1")
	c.Kubectl("create", "clusterrolebinding", probePod, "--clusterrole", "view", "--serviceaccount", "default:default")
	pod := harness.DemoPod(probePod, "w1")
	pod.Spec.HostNetwork = true
	pod.Spec.Containers[0].Image = c.LoadProgram("w1", "test/measure/testdata/probe")
	c.RunPods(pod)

	var cut, partitioned []time.Duration
	for range rounds {
		cut = append(cut, timeFailover(t, c, func(node string) { c.Cut(node) }, func(node string) { c.PowerOn(node) }))
		partitioned = append(partitioned, timeFailover(t, c,
			func(node string) { c.Osctl("cluster", "partition", node) },
			func(string) { c.Osctl("cluster", "heal") }))
	}
	reportTimes("a worker's calls fail, server cut", cut)
	reportTimes("a worker's calls fail, server partitioned", partitioned)
}

// timeFailover takes away the server that the probe is connected to, and returns
// the time from its last answer to the first answer of another.
func timeFailover(t *trial, c *harness.Cluster, lose, restore func(node string)) time.Duration {
	start := time.Now()
	var connected success
	waitLog(c, "the probe to get an answer", func(log []success) bool {
		connected = log[len(log)-1]
		return connected.Time.After(start)
	})
	victim := nodeAt(t, c, connected.Server)
	t.Logf("the probe uses %s, which leads etcd: %t", victim, c.Members(victim)[victim].Leader)
	lose(victim)

	var gap time.Duration
	waitLog(c, "another server to answer the probe", func(log []success) bool {
		for i := 1; i < len(log); i++ {
			if log[i].Time.After(connected.Time) && log[i].Server != connected.Server {
				gap = log[i].Time.Sub(log[i-1].Time)
				return true
			}
		}
		return false
	})
	restore(victim)
	c.WaitVoters(controlPlanes...)
	return gap
}

func nodeAt(t *trial, c *harness.Cluster, server string) string {
	for _, node := range controlPlanes {
		if net.JoinHostPort(c.Machine(node).Address, "6443") == server {
			return node
		}
	}
	t.Fatalf("no control plane is at %s", server)
	return ""
}

func waitLog(c *harness.Cluster, what string, enough func([]success) bool) {
	c.Eventually(what, func() error {
		out, err := c.TryKubectl("logs", probePod, "--request-timeout", "10s")
		if err != nil {
			return err
		}
		var log []success
		for line := range strings.Lines(out) {
			var entry success
			if err := json.Unmarshal([]byte(line), &entry); err != nil {
				return fmt.Errorf("the probe says %q", line)
			}
			log = append(log, entry)
		}
		if len(log) == 0 || !enough(log) {
			return errors.New("its log shows none")
		}
		return nil
	})
}
