package harness

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// File returns the path of the cluster file.
func (c *Cluster) File() string { return filepath.Join(c.Dir, "cluster.yaml") }

// SecretsFile returns the path of the cluster's secrets.
func (c *Cluster) SecretsFile() string { return filepath.Join(c.Dir, "secrets.age") }

// Kubeconfig returns the path of the admin's kubeconfig.
func (c *Cluster) Kubeconfig() string { return filepath.Join(c.Dir, "kubeconfig") }

// Config returns the cluster file, parsed.
func (c *Cluster) Config() *config.Cluster {
	c.t.Helper()
	file, err := config.Load(c.File())
	c.Must(err)
	return file
}

// NodesWhere returns, in order, the names of the file's nodes whose roles pass the test.
func (c *Cluster) NodesWhere(test func(config.Roles) bool) []string {
	c.t.Helper()
	nodes := c.Config().Nodes
	return slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(name string) bool { return !test(nodes[name].Roles) })
}

// Edit changes the cluster file, and applies nothing.
func (c *Cluster) Edit(change func(*config.Cluster)) {
	c.t.Helper()
	file := c.Config()
	change(file)
	data, err := config.Marshal(file)
	c.Must(err)
	c.Must(os.WriteFile(c.File(), data, 0o600))
}

// EditNode changes one node in the cluster file, and applies nothing.
func (c *Cluster) EditNode(name string, change func(*config.Node)) {
	c.t.Helper()
	c.Edit(func(file *config.Cluster) {
		node, ok := file.Nodes[name]
		if !ok {
			c.t.Fatalf("the cluster file has no node %s", name)
		}
		change(&node)
		file.Nodes[name] = node
	})
}

// Apply runs apply-config, which returns once the nodes are healthy.
func (c *Cluster) Apply(flags ...string) {
	c.t.Helper()
	c.Osctl(append([]string{"apply-config", "--timeout", c.Patience.String()}, flags...)...)
}

// RestoreArgs returns the arguments of osctl that restore the cluster from a backup, or from "survivor".
func (c *Cluster) RestoreArgs(from string, flags ...string) []string {
	return append([]string{"restore", "--from", from, "--yes", "--timeout", c.Patience.String()}, flags...)
}

// Backup makes a backup in a file that lasts as long as the cluster, and returns its path.
func (c *Cluster) Backup(name string) string {
	c.t.Helper()
	path := c.TempPath(name + ".backup")
	c.Osctl("backup", "create", "--to", path)
	return path
}

// Bundle renders a node's bundle from the file as it is now, and returns its path.
func (c *Cluster) Bundle(node string) string {
	c.t.Helper()
	return c.WriteFile(node+".bundle", []byte(c.Osctl("render", node, "--format", "bundle")))
}
