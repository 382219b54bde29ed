package long

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	smallQuota = 64 << 20
	// ballastSize is that of each write that fills the database.
	ballastSize = 256 << 10
)

// selfRepair has steps that can each be selected alone.
func selfRepair(t *testing.T) {
	c := blankMembers(t, len(members))
	c.Edit(func(file *config.Cluster) { file.Upkeep.DefragmentEvery = config.Duration(5 * time.Second) })
	applyQuota(c, smallQuota)
	c.EtcdPut("etcd1", stateKey, "kept")

	c.Run(t, "FullQuota", fullQuota)
	c.Run(t, "ScheduledDefragmentation", scheduledDefragmentation)
	c.Run(t, "CorruptLog", corruptLog)
	c.Run(t, "CorruptDatabase", corruptDatabase)
	c.Run(t, "RestoreReadsNoLog", restoreReadsNoLog)
	c.Run(t, "TooMuchData", tooMuchData)
}

// applyQuota also has the members compare their data often.
func applyQuota(c *harness.Cluster, quota int) {
	for _, member := range members {
		c.EditNode(member, func(n *config.Node) {
			n.Etcd.Args = map[string]string{"quota-backend-bytes": strconv.Itoa(quota), "compact-hash-check-time": "2s"}
		})
	}
	c.Apply()
}

// ballast writes one key over and over, so that all it adds is history.
func ballast(c *harness.Cluster, client *clientv3.Client, size int) error {
	for range size / ballastSize {
		if _, err := client.Put(c.Deadline(), "/test/ballast", strings.Repeat("x", ballastSize)); err != nil {
			return err
		}
	}
	return nil
}

func fullQuota(t *testing.T, c *harness.Cluster) {
	client := c.EtcdClient("etcd1")
	c.Must(ballast(c, client, smallQuota*3/4))
	c.Eventually("a warning", func() error { return harness.Match(`has reached (7|8)\d% of its quota`, c.Notices(members...)) })

	if err := ballast(c, client, smallQuota/2); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("writing past the quota: got %v; want etcd to be full", err)
	}
	c.Eventually("etcd to take writes again", func() error { return ballast(c, client, ballastSize) })
	waitShrunk(t, c)
	alarms, err := client.AlarmList(c.Deadline())
	c.Must(err)
	if len(alarms.Alarms) > 0 {
		t.Errorf("etcd still has the alarms %v", alarms.Alarms)
	}
	waitNoNotice(c, `quota`)
	checkState(c, "kept", members...)
}

// tooMuchData fills etcd with what no compaction frees, and follows the runbook. It comes last, as it leaves that data.
func tooMuchData(t *testing.T, c *harness.Cluster) {
	client := c.EtcdClient("etcd1")
	var err error
	for i := 0; err == nil && i < 2*smallQuota/ballastSize; i++ {
		_, err = client.Put(c.Deadline(), fmt.Sprint("/test/live/", i), strings.Repeat("x", ballastSize))
	}
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("writing past the quota: got %v; want etcd to be full", err)
	}
	c.Eventually("a notice", func() error { return harness.Match(`is at its quota.*quota-backend-bytes`, c.Notices(members...)) })
	applyQuota(c, 4*smallQuota)
	c.Eventually("etcd to take writes again", func() error { return ballast(c, client, ballastSize) })
	waitNoNotice(c, `quota`)
	checkState(c, "kept", members...)
}

func scheduledDefragmentation(t *testing.T, c *harness.Cluster) {
	client := c.EtcdClient("etcd1")
	c.Must(ballast(c, client, smallQuota/3))
	if size := c.EtcdStatus("etcd1").DbSize; size < smallQuota/4 {
		t.Fatalf("the database has grown to only %d bytes", size)
	}
	writer := c.StartEtcdWriter("defragmentation", members...)
	compact(c, "etcd1")
	waitShrunk(t, c)
	checkQuorumHeld(t, writer)
}

func compact(c *harness.Cluster, member string) {
	_, err := c.EtcdClient(member).Compact(c.Deadline(), revisionOf(c, member), clientv3.WithCompactPhysical())
	c.Must(err)
}

var defragmentLine = regexp.MustCompile(`msg="defragment(ing|ed) member".* node=(\S+)`)

// waitShrunk waits until every member's file is small again, and checks that no turn began before the last had ended.
func waitShrunk(t *testing.T, c *harness.Cluster) {
	var turns [][]string
	for _, member := range members {
		c.Eventually(member+" to be defragmented", func() error {
			if size := c.EtcdStatus(member).DbSize; size > smallQuota/8 {
				return fmt.Errorf("its database has %d bytes", size)
			}
			return nil
		})
		c.WaitLogged("defragmented member", member, members...)
	}
	for _, member := range members {
		turns = append(turns, defragmentLine.FindAllStringSubmatch(c.Osctl("logs", "machined", "-n", member), -1)...)
	}
	for i := 1; i < len(turns); i += 2 {
		if begin, end := turns[i-1], turns[i]; begin[1] != "ing" || end[1] != "ed" || begin[2] != end[2] {
			t.Errorf("the members did not take turns: %s, then %s", begin[0], end[0])
		}
	}
}

// alterOnDisk changes a text wherever a stopped member's files of that pattern hold it.
func alterOnDisk(c *harness.Cluster, member, pattern, text string) {
	files, err := filepath.Glob(c.OnDisk(member, layout.EtcdDir, filepath.Join("*", "member", pattern)))
	c.Must(err)
	found := false
	for _, file := range files {
		data, err := os.ReadFile(file)
		c.Must(err)
		if bytes.Contains(data, []byte(text)) {
			found = true
			c.Must(os.WriteFile(file, bytes.ReplaceAll(data, []byte(text), []byte(strings.ToUpper(text))), 0o600))
		}
	}
	if !found {
		c.Must(fmt.Errorf("none of %v holds %q", files, text))
	}
}

// plant has the text in every member's log and database file, and not at the log's end, which etcd would just cut off.
func plant(c *harness.Cluster, text string) {
	c.EtcdPut("etcd1", "/test/planted", text)
	c.EtcdPut("etcd1", "/test/after", "the text")
	c.CheckEtcdHas("/test/planted", text, members...)
	for _, member := range members {
		// This commits the database.
		_, err := c.EtcdMaintenance(member).Defragment(c.Deadline(), &etcdserverpb.DefragmentRequest{}, grpc.WaitForReady(true))
		c.Must(err)
	}
}

// waitReplaced waits until a node has another member than old, which votes and has the right data.
func waitReplaced(c *harness.Cluster, node string, old []byte, text string) {
	c.Eventually(node+" to be a new member", func() error {
		if now, listed := c.Members(others(node)[0])[node]; !listed || bytes.Equal(now.ID, old) {
			return fmt.Errorf("it is member %q", now.ID)
		}
		return nil
	})
	checkState(c, "kept", append(others(node), node)...)
	c.CheckEtcdHas("/test/planted", text, members...)
}

func corruptLog(_ *testing.T, c *harness.Cluster) {
	const text = "in the log of one member"
	plant(c, text)
	old := c.Members("etcd1")["etcd2"].ID
	c.Cut("etcd2")
	alterOnDisk(c, "etcd2", "wal/*.wal", text)
	c.PowerOn("etcd2")
	waitReplaced(c, "etcd2", old, text)
}

// corruptDatabase alters a value, which only the comparison after a compaction can notice.
func corruptDatabase(_ *testing.T, c *harness.Cluster) {
	const text = "in the database of one member"
	plant(c, text)
	old := c.Members("etcd1")["etcd3"].ID
	c.Cut("etcd3")
	alterOnDisk(c, "etcd3", "snap/db", text)
	c.PowerOn("etcd3")
	c.WaitVoters(members...)
	c.CheckEtcdHas("/test/planted", strings.ToUpper(text), "etcd3")
	compact(c, "etcd1")
	waitReplaced(c, "etcd3", old, text)
}

func restoreReadsNoLog(_ *testing.T, c *harness.Cluster) {
	const text = "in the log of every member"
	plant(c, text)
	c.Cut(members...)
	for _, member := range members {
		alterOnDisk(c, member, "wal/*.wal", text)
	}
	c.PowerOn(members...)
	for _, member := range members {
		c.WaitService(member, resources.Etcd, "to keep exiting", func(s resources.Status) bool { return s.Exits >= 2 })
	}
	c.Osctl(c.RestoreArgs("survivor")...)
	checkState(c, "kept", members...)
	c.CheckEtcdHas("/test/planted", text, members...)
}
