package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// NodeStatus is a node in `osctl status`.
type NodeStatus struct {
	Name       string   `json:"name"`
	Address    string   `json:"address"`
	Roles      []string `json:"roles"`
	Version    string   `json:"version"`
	Generation uint64   `json:"generation"`
	Ready      bool     `json:"ready"`
	Etcd       string   `json:"etcd"`
	WaitingFor string   `json:"waitingFor"`

	OnTrial        bool     `json:"onTrial"`
	UpgradeFailure string   `json:"upgradeFailure"`
	ImageDrift     bool     `json:"imageDrift"`
	Notices        []string `json:"notices"`
}

// TryStatus returns the status of one node. One that does not answer is not ready.
func (c *Cluster) TryStatus(node string) (NodeStatus, error) {
	out, failure := c.TryOsctl("status", "-n", node, "-o", "json")
	var status struct {
		Nodes []NodeStatus `json:"nodes"`
	}
	// The report counts, whatever the exit status says of the node's health.
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return NodeStatus{}, errors.Join(failure, fmt.Errorf("read the status %q: %w", out, err))
	}
	for _, found := range status.Nodes {
		if found.Name == node {
			return found, nil
		}
	}
	return NodeStatus{}, fmt.Errorf("the status leaves out %s: %s", node, out)
}

// Status returns the status of one node.
func (c *Cluster) Status(node string) NodeStatus {
	c.t.Helper()
	status, err := c.TryStatus(node)
	c.Must(err)
	return status
}

// WaitReady waits until osctl calls the given nodes ready, or all of the file's if none is given.
func (c *Cluster) WaitReady(nodes ...string) {
	c.t.Helper()
	if len(nodes) == 0 {
		nodes = c.NodesWhere(func(config.Roles) bool { return true })
	}
	for _, node := range nodes {
		c.Eventually(node+" to be ready", func() error {
			status, err := c.TryStatus(node)
			if err == nil && !status.Ready {
				return fmt.Errorf("it waits for %q", status.WaitingFor)
			}
			return err
		})
	}
}

// Notices returns those of the nodes, one on each line.
func (c *Cluster) Notices(nodes ...string) string {
	c.t.Helper()
	var notices []string
	for _, node := range nodes {
		notices = append(notices, c.Status(node).Notices...)
	}
	return strings.Join(notices, "\n")
}

// WaitWaiting waits until a node is not ready, for a reason that matches the regular expression.
func (c *Cluster) WaitWaiting(node, words string) {
	c.t.Helper()
	c.Eventually(node+" to say what it waits for", func() error {
		status, err := c.TryStatus(node)
		switch {
		case err != nil:
			return err
		case status.Ready:
			return errors.New("it is ready")
		}
		return Match(words, status.WaitingFor)
	})
}
