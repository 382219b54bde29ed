package cluster

import (
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func backupAndRestore(t *testing.T, c *harness.Cluster) {
	c.Kubectl("create", "secret", "generic", "earlier", "--from-literal", "key=value")
	backup := c.Backup("cp1")
	c.Kubectl("delete", "secret", "earlier")
	c.Kubectl("create", "secret", "generic", "later")

	whole := harness.ReadFile(t, backup)
	c.Refuses(`cut short`, c.RestoreArgs(c.WriteFile("short.backup", whole[:len(whole)-1]))...)
	c.Kubectl("get", "secret", "later")

	c.Osctl(c.RestoreArgs(backup)...)
	c.WaitSecret("earlier", "value")
	if later := c.Kubectl("get", "secret", "later", "--ignore-not-found"); later != "" {
		t.Errorf("a Secret from after the backup is still there:\n%s", later)
	}
	c.WaitGreeting("client", "demo", 80)
}
