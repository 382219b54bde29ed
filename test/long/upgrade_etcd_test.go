package long

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// longestPause allows for an election on a busy host. It is well below a
// reboot, which is what a lost quorum would cost.
const longestPause = 10 * time.Second

var members = []string{"etcd1", "etcd2", "etcd3"}

// TestUpgradeEtcd moves three members back and forth between two slots, so that
// an image is sent only once. Each step builds on the one before.
func TestUpgradeEtcd(t *testing.T) {
	first, next := harness.BuiltRelease(t).Version, harness.GoodImage(t, "v0.2.0")
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: len(members)})
	cluster := c.WaitVoters(members...)

	c.Run(t, "LeaderLastWhileWriting", func(t *testing.T, c *harness.Cluster) {
		writer, steps := c.StartEtcdWriter("upgrade", members...), c.FollowSteps(members...)
		rollout := c.Start(c.UpgradeArgs(next.File)...)
		// Staging is over, and with it the load that could cause an election.
		leader := leaderSeenBy(c, others(steps.Await(rollout, harness.StepAddEntry).Node)[0])
		rollout.Wait()
		c.Must(harness.Match(`(?s)snapshot is at.*`+leader+`: handing over`, rollout.Output()))
		c.CheckVersion(next.Version)
		checkOneAtATime(t, steps, leader, len(members))
		checkQuorumHeld(t, writer)
	})
	c.Run(t, "ConfigChangeWaitsForRollback", func(t *testing.T, c *harness.Cluster) {
		writer, steps := c.StartEtcdWriter("rollback", members...), c.FollowSteps(members...)
		rollout := c.Start(c.RollbackArgs()...)
		away := steps.Await(rollout, harness.StepReboot).Node
		// It stays away for as long as the test needs.
		c.Osctl("cluster", "partition", away)
		change := changeFlagsOutOfTurn(t, c, others(away)[0])
		c.Osctl("cluster", "heal")
		rollout.Wait()
		change()
		c.WaitReady()
		c.CheckVersion(first)
		checkQuorumHeld(t, writer)
	})
	c.Run(t, "RefusedWithAMemberDown", func(t *testing.T, c *harness.Cluster) {
		steps := c.FollowSteps(members...)
		c.Cut("etcd3")
		c.WaitReady("etcd1", "etcd2")
		c.Refuses(`etcd3, which is down`, c.UpgradeArgs(next.File, "--dry-run")...)
		c.Refuses(`etcd3, which is down`, c.UpgradeArgs(next.File)...)
		if begun := steps.Seen(harness.StepAddEntry, harness.StepReboot); len(begun) > 0 {
			t.Errorf("a second member went down: %v", begun)
		}
		c.PowerOn("etcd3")
		c.WaitVoters(members...)
		c.CheckVersion(first)
	})
	c.Run(t, "RestOfTheClusterDown", func(t *testing.T, c *harness.Cluster) { restIsDown(t, c, first, next) })
	if now := c.WaitVoters(members...); now != cluster {
		t.Errorf("the cluster was %s and now is %s", cluster, now)
	}
}

// changeFlagsOutOfTurn gives a member new flags while another is away, and
// checks that it runs on. The returned function checks that it got them in the end.
func changeFlagsOutOfTurn(t *testing.T, c *harness.Cluster, member string) (finish func()) {
	t.Helper()
	pid := c.PIDs(member)[resources.Etcd]
	c.EditNode(member, func(node *config.Node) { node.Etcd.Args = map[string]string{"snapshot-count": "12345"} })
	apply := c.Start("apply-config", "-n", member, "--timeout", c.Patience.String())
	c.Eventually("the change to wait", func() error {
		return harness.Match(`not its turn yet|waiting for another change to end`, apply.Output())
	})
	if now := c.PIDs(member)[resources.Etcd]; now != pid {
		t.Errorf("etcd on %s was restarted out of turn", member)
	}
	return func() {
		apply.Wait()
		c.Eventually("etcd on "+member+" to have started with its new flag", func() error {
			log, err := c.TryOsctl("logs", "etcd", "-n", member)
			return cmp.Or(err, harness.Match(`"snapshot-count":12345`, log))
		})
	}
}

// restIsDown leaves one member alone with a good image on trial.
func restIsDown(t *testing.T, c *harness.Cluster, first string, next harness.Image) {
	const trial = time.Minute
	c.SetTrialTimeout(trial)
	steps := c.FollowSteps(members...)
	rollout := c.Start(c.UpgradeArgs(next.File)...)
	alone := steps.Await(rollout, harness.StepReboot).Node
	seen := len(c.Console(alone))
	c.Cut(others(alone)...)
	steps.Await(rollout, harness.StepTrial)
	rollout.Kill()

	c.WaitConsole(alone, seen, harness.Banner+first)
	// The old image is no healthier. A node that judged it too would give up within this time.
	time.Sleep(trial + trial/4)
	if console := c.Console(alone)[seen:]; strings.Count(console, harness.Banner) != 2 || strings.Count(console, "going back") != 1 {
		t.Errorf("want one trial and one fallback:\n%s", console)
	}
	c.Must(harness.Match(`not healthy within`, c.Status(alone).UpgradeFailure))
	c.PowerOn(others(alone)...)
	c.WaitVoters(members...)
	c.SetTrialTimeout(c.Patience)
	c.Upgrade(next)
}

func others(member string) []string {
	return slices.DeleteFunc(slices.Clone(members), func(name string) bool { return name == member })
}

func leaderSeenBy(c *harness.Cluster, voter string) string {
	seen := c.Members(voter)
	for name, member := range seen {
		if member.Leader {
			return name
		}
	}
	c.Must(fmt.Errorf("%s sees no leader: %v", voter, seen))
	return ""
}

// checkOneAtATime checks that every node had the image before the first went
// down, that each passed its trial before the next went down, and who was last.
func checkOneAtATime(t *testing.T, steps *harness.Steps, last string, nodes int) {
	t.Helper()
	seen := steps.Seen(harness.StepStaged, harness.StepReboot, harness.StepMarkGood)
	var got []string
	for _, step := range seen {
		got = append(got, step.Name)
	}
	want := slices.Concat(slices.Repeat([]string{harness.StepStaged}, nodes), slices.Repeat([]string{harness.StepReboot, harness.StepMarkGood}, nodes))
	if !slices.Equal(got, want) {
		t.Fatalf("the steps were %v; want %v", seen, want)
	}
	if seen[len(seen)-1].Node != last {
		t.Errorf("the steps were %v; want %s last", seen, last)
	}
}

func checkQuorumHeld(t *testing.T, writer *harness.EtcdWriter) {
	t.Helper()
	if pause := writer.Verify(); pause > longestPause {
		t.Errorf("no member acknowledged a write for %v", pause)
	}
}
