package harness

import (
	"regexp"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// DiedEarly matches the reason that a node gives for a boot which could leave no word of its own.
const DiedEarly = `stopped without a word`

// Banner is what machined prints on the console when it starts, before its version.
const Banner = "keelson: version "

// UpgradeArgs returns the arguments of osctl that move the cluster to an image, a file or a reference.
func (c *Cluster) UpgradeArgs(image string, flags ...string) []string {
	return append([]string{"upgrade", "--image", image, "--timeout", c.Patience.String()}, flags...)
}

// RollbackArgs returns the arguments of osctl that move the cluster to its previous image.
func (c *Cluster) RollbackArgs() []string {
	return []string{"rollback", "--timeout", c.Patience.String()}
}

// Upgrade moves the cluster to an image, and checks that every node runs it.
func (c *Cluster) Upgrade(image Image) {
	c.t.Helper()
	c.Osctl(c.UpgradeArgs(image.File)...)
	c.CheckVersion(image.Version)
}

// CheckVersion checks that the given nodes, or all of the file's, are ready now
// and run a version that has passed its trial.
func (c *Cluster) CheckVersion(version string, nodes ...string) {
	c.t.Helper()
	if len(nodes) == 0 {
		nodes = c.NodesWhere(func(config.Roles) bool { return true })
	}
	for _, node := range nodes {
		if status := c.Status(node); status.Version != version || !status.Ready || status.OnTrial {
			c.t.Fatalf("want %s ready at %s, and not on trial: %+v", node, version, status)
		}
	}
}

// SetTrialTimeout applies upgrade.trialTimeout to every node.
func (c *Cluster) SetTrialTimeout(timeout time.Duration) {
	c.t.Helper()
	c.Edit(func(file *config.Cluster) {
		for name, node := range file.Nodes {
			node.Upgrade.TrialTimeout = config.Duration(timeout)
			file.Nodes[name] = node
		}
	})
	c.Apply()
}

// CheckFallsBack upgrades to a broken image, which node is the first to try. It
// checks that the node returns to the version that it had, that the rollout and
// the status give a reason that matches the regular expression, and that the
// cluster file is as it was. It returns what the console showed meanwhile.
func (c *Cluster) CheckFallsBack(node string, broken Image, reason string) (console string) {
	c.t.Helper()
	version, recorded, seen := c.Status(node).Version, c.Config().Image, len(c.Console(node))
	steps := c.FollowSteps(node)
	defer steps.Stop()
	c.Refuses(reason, c.UpgradeArgs(broken.File)...)
	c.WaitReady(node)
	c.CheckVersion(version)

	failure := c.Status(node).UpgradeFailure
	c.t.Logf("%s says: %s", node, failure)
	c.Must(Match(reason, failure))
	c.Must(Match(regexp.QuoteMeta(broken.Version), failure))
	table, _ := c.TryOsctl("status") // The words count, whatever the exit status.
	c.Must(Match(reason, table))
	if now := c.Config().Image; now != recorded {
		c.t.Errorf("the cluster file's image went from %q to %q", recorded, now)
	}
	if reboots := steps.Seen(StepReboot); len(reboots) != 1 {
		c.t.Errorf("want the image tried once: %v", reboots)
	}
	return c.Console(node)[seen:]
}
