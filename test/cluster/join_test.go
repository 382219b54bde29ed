package cluster

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/test/harness"
)

// notAdmitted is the cause, and the command, that a machine under another's name must give.
const notAdmitted = `knows another machine as .*osctl apply-config`

// founderBundle renders the bundle of etcd1, and makes sure that it allows etcd1 to found.
func founderBundle(t *testing.T, c *harness.Cluster) string {
	t.Helper()
	path := c.Bundle("etcd1")
	settings, err := document.Peek[document.Settings](readBundle(c, path).Settings)
	c.Must(err)
	if settings.Founder != "etcd1" {
		t.Fatalf("the bundle names the founder %q; want etcd1", settings.Founder)
	}
	return path
}

func TestBlankMembersStartInAnyOrder(t *testing.T) {
	t.Parallel()
	for _, order := range [][]string{
		{"etcd1", "etcd2", "etcd3"},
		{"etcd3", "etcd2", "etcd1"},
		{"etcd4", "etcd2", "etcd1", "etcd5", "etcd3"},
	} {
		t.Run(strings.Join(order, "-"), func(t *testing.T) {
			c := blankEtcd(t, len(order))
			bundles := map[string]string{}
			for _, node := range order {
				bundles[node] = c.Bundle(node)
			}
			c.Cut(order...)
			for _, node := range order {
				c.Osctl("cluster", "wipe", node, "--bundle-file", bundles[node], "--yes")
			}
			c.CheckJoinedAsLearners(order...)
		})
	}
}

func TestSilenceIsNotConsent(t *testing.T) {
	c := blankEtcd(t, 2)
	founder, silent := founderBundle(t, c), c.Bundle("etcd2")
	c.Cut("etcd2")
	c.Osctl("cluster", "wipe", "etcd1", "--bundle-file", founder, "--yes")
	c.WaitWaiting("etcd1", `etcd2 to answer`)
	if id := c.ClusterID("etcd1"); id != "" {
		t.Fatalf("etcd1 founded %s while etcd2 was silent", id)
	}
	c.Osctl("cluster", "wipe", "etcd2", "--bundle-file", silent, "--yes")
	c.WaitVoters("etcd1", "etcd2")
}

func TestBadLearnerIsDropped(t *testing.T) {
	t.Parallel()
	for name, dies := range map[string]bool{"Stalls": false, "Dies": true} {
		t.Run(name, func(t *testing.T) {
			c := etcdOnly(t, 1)
			// Its etcd never starts, so it stays a learner that does not catch up.
			c.Osctl("cluster", "add", "bad", "--roles", "etcd")
			c.EditNode("bad", func(n *config.Node) { n.Etcd.Args = map[string]string{"no-such-flag": "1"} })
			c.Refuses(`no-such-flag`, "apply-config", "--timeout", c.Patience.String())
			c.WaitLogged("added learner", "bad", "etcd1")
			if dies {
				c.Cut("bad")
			}
			// Had it been given a vote, etcd1 would now be one of two.
			c.WaitReady("etcd1")

			c.Osctl("cluster", "add", "etcd2", "--roles", "etcd")
			c.Osctl("cluster", "add", "etcd3", "--roles", "etcd")
			c.Apply("-n", strings.Join(threeMembers, ","))
			c.WaitLogged("dropped learner", "bad", threeMembers...)
			c.Must(sameSet(c.Logged("promoted learner", threeMembers...), []string{"etcd2", "etcd3"}))

			if dies {
				c.PowerOn("bad")
			}
			c.EditNode("bad", func(n *config.Node) { n.Etcd.Args = nil })
			c.Apply()
			c.WaitVoters("bad", "etcd1", "etcd2", "etcd3")
		})
	}
}

func TestWipedFounderWithOldConfig(t *testing.T) {
	c := blankEtcd(t, 3)
	old := founderBundle(t, c)
	c.Apply()
	id := c.WaitVoters(threeMembers...)

	c.Osctl("cluster", "wipe", "etcd1", "--bundle-file", old, "--yes")
	c.WaitWaiting("etcd1", notAdmitted)
	if got := c.ClusterID("etcd1"); got != "" && got != id {
		t.Fatalf("etcd1 founded a second cluster, %s", got)
	}
	if etcd := c.Services("etcd1")[resources.Etcd]; etcd.PID != 0 {
		t.Fatalf("etcd1 runs etcd before it is admitted: %+v", etcd)
	}

	c.Apply()
	if after := c.WaitVoters(threeMembers...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
}

func TestLostConfigIsClaimedPastItsRecord(t *testing.T) {
	c := etcdOnly(t, 1)
	for _, value := range []string{"601", "602"} {
		setSysctl(c, "etcd1", goodSysctl, value)
		c.Apply()
	}
	id, before := c.ClusterID("etcd1"), c.Status("etcd1").Generation
	c.Cut("etcd1")
	c.Must(os.Truncate(c.OnDisk("etcd1", layout.StateDir, "config.json"), 1))
	c.PowerOn("etcd1")
	c.Apply()

	if after := c.WaitVoters("etcd1"); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
	if now := c.Status("etcd1").Generation; now != before+1 {
		t.Errorf("the generation went from %d to %d; want one more", before, now)
	}
	c.Eventually("the record to follow", func() error {
		return harness.Match(fmt.Sprintf(`"generation": ?%d\b`, before+1), c.Osctl("get", resources.Records.Name, "-n", "etcd1", "-o", "json"))
	})
}

func TestWipedMemberReturns(t *testing.T) {
	checkWipedReturns(t, etcdOnly(t, 3), "etcd2", threeMembers)
}

// checkWipedReturns wipes a member other than the first, and brings it back with apply-config alone.
func checkWipedReturns(t *testing.T, c *harness.Cluster, node string, members []string) {
	t.Helper()
	id, stale := c.WaitVoters(members...), c.Members(members[0])[node].ID
	c.Osctl("cluster", "wipe", node, "--yes")
	c.Apply()
	if after := c.WaitVoters(members...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
	c.Eventually(node+" to be a new member", func() error {
		if bytes.Equal(c.Members(members[0])[node].ID, stale) {
			return fmt.Errorf("it is still member %s", stale)
		}
		return nil
	})
}

func TestSecondMachineWithLiveConfig(t *testing.T) {
	c := blankEtcd(t, 3)
	bundle := c.Bundle("etcd2")
	c.Apply()
	c.WaitVoters(threeMembers...)
	member, before := c.Members("etcd1")["etcd2"].ID, footprintOf(c, "etcd2")

	c.Osctl("cluster", "add", "twin", "--bundle-file", bundle, "--unlisted")
	c.WaitConsole("twin", 0, notAdmitted)

	c.WaitVoters(threeMembers...)
	checkUnchanged(t, c, "etcd2", before)
	if now := c.Members("etcd1")["etcd2"].ID; !bytes.Equal(now, member) {
		t.Errorf("etcd2 was member %s and now is %s", member, now)
	}
	// Quorum now needs the real etcd2, so the twin cannot have drawn its traffic.
	c.Osctl("reboot", "-n", "etcd3")
	c.WaitVoters(threeMembers...)
}
