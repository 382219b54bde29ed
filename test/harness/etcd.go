package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Member is a member of etcd, as `osctl get etcdmembers` shows it.
type Member struct {
	// ID is only ever compared.
	ID      json.RawMessage `json:"id"`
	Learner bool            `json:"learner"`
	Leader  bool            `json:"leader"`
}

// Members returns etcd's members by name, as a voter sees them.
func (c *Cluster) Members(voter string) map[string]Member {
	c.t.Helper()
	return Get[Member](c, voter, "etcdmembers")
}

// ClusterID returns the ID of the cluster that a node belongs to, or "" if it has joined none.
func (c *Cluster) ClusterID(node string) string {
	c.t.Helper()
	for _, identity := range Get[resources.ClusterIdentity](c, node, "clusters") {
		return identity.ID
	}
	return ""
}

// WaitVoters waits until the given nodes are ready and are etcd's only members,
// all of them voters. It returns the ID of the one cluster that they form.
func (c *Cluster) WaitVoters(nodes ...string) string {
	c.t.Helper()
	c.WaitReady(nodes...)
	id := c.ClusterID(nodes[0])
	for _, node := range nodes {
		c.Eventually(fmt.Sprintf("%s to see the voters %v", node, nodes), func() error { return c.seesVoters(node, nodes) })
		if other := c.ClusterID(node); other == "" || other != id {
			c.t.Fatalf("%s is in cluster %q, and %s in %q", nodes[0], id, node, other)
		}
	}
	return id
}

func (c *Cluster) seesVoters(node string, voters []string) error {
	members, err := TryGet[Member](c, node, "etcdmembers")
	if err != nil {
		return err
	}
	if names := slices.Sorted(maps.Keys(members)); !slices.Equal(names, slices.Sorted(slices.Values(voters))) {
		return fmt.Errorf("the members are %v", names)
	}
	for name, member := range members {
		if member.Learner {
			return fmt.Errorf("%s is a learner", name)
		}
	}
	status, err := c.TryStatus(node)
	if err == nil && status.Etcd != "voter" {
		return fmt.Errorf("its status says etcd: %q", status.Etcd)
	}
	return err
}

// Logged returns the nodes that machined's lines with the given message name, on any of the servers.
func (c *Cluster) Logged(message string, servers ...string) []string {
	c.t.Helper()
	pattern := regexp.MustCompile(`msg="` + regexp.QuoteMeta(message) + `".* node=(\S+)`)
	var nodes []string
	for _, server := range servers {
		for _, match := range pattern.FindAllStringSubmatch(c.Osctl("logs", "machined", "-n", server), -1) {
			nodes = append(nodes, match[1])
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// WaitLogged waits until one of the servers has logged the message about a node.
func (c *Cluster) WaitLogged(message, node string, servers ...string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("the line %q about %s", message, node), func() error {
		if named := c.Logged(message, servers...); !slices.Contains(named, node) {
			return fmt.Errorf("%s logged it about %v", strings.Join(servers, ", "), named)
		}
		return nil
	})
}

// CheckJoinedAsLearners checks that the members form one cluster, and that all
// but the founder were first added as learners and then promoted.
func (c *Cluster) CheckJoinedAsLearners(members ...string) {
	c.t.Helper()
	c.WaitVoters(members...)
	added := c.Logged("added learner", members...)
	if len(added) != len(members)-1 {
		c.t.Fatalf("of %v, the logs show %v as learners; want all but the founder", members, added)
	}
	for _, node := range added {
		c.WaitLogged("promoted learner", node, members...)
	}
}
