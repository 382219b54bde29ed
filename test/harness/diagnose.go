package harness

import (
	"context"
	"encoding/json"
	"strings"
	"time"
)

const (
	diagnosisLines   = 40
	diagnosisTimeout = 20 * time.Second
)

// diagnose logs what a person would look at first.
func (c *Cluster) diagnose() {
	if !c.hasMachines() {
		return
	}
	c.show("osctl", "status")
	if c.options.ControlPlanes > 0 {
		c.show("kubectl", "get", "nodes,pods", "--all-namespaces", "-o", "wide")
		c.show("kubectl", "events", "--all-namespaces", "--types", "Warning")
	}
	var list machineList
	if err := json.Unmarshal([]byte(c.show("osctl", "cluster", "list", "-o", "json")), &list); err != nil {
		c.t.Logf("the machines are unknown: %v", err)
	}
	for _, machine := range list.Nodes {
		if machine.On() {
			c.show("osctl", "logs", "machined", "-n", machine.Name)
		}
		c.show("osctl", "cluster", "console", machine.Name)
	}
}

func (c *Cluster) show(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), diagnosisTimeout)
	defer cancel()
	out, err := c.run(ctx, program, args...)
	if err != nil {
		c.t.Logf("$ %v", err)
	} else {
		c.t.Logf("$ %s %s\n%s", program, strings.Join(args, " "), tail(out, diagnosisLines))
	}
	return out
}

func tail(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
