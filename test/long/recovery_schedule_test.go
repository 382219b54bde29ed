package long

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	backupInterval = 5 * time.Second
	backupsKept    = 3
	// overOnePage is more objects than S3 lists in one answer.
	overOnePage = 1050
)

// bucket is one cluster's view of the store.
type bucket struct {
	*harness.S3
	// own is the prefix of the cluster's backups.
	own string
}

// scheduledBackups has steps that each go on from the one before.
func scheduledBackups(t *testing.T) {
	c := blankMembers(t, len(members))
	store := harness.StartS3(t)
	store.BackUp(c, "lab")
	c.Apply()
	id := c.WaitVoters(members...)
	b := bucket{store, "lab/" + id + "/"}
	foreign := crowd(c, store, id)
	c.Edit(func(file *config.Cluster) {
		file.Backup.Schedule, file.Backup.Keep = "@every "+backupInterval.String(), new(backupsKept)
	})
	c.Apply()

	c.Run(t, "KeepsByCount", b.keepsByCount)
	c.Run(t, "OneMemberTakesEach", b.oneMemberTakesEach)
	c.Run(t, "Slow", func(_ *testing.T, c *harness.Cluster) {
		b.SetFault(harness.Slow)
		// The first may have begun before.
		b.waitNew(c)
		made := b.waitNew(c)
		b.SetFault(harness.NoFault)
		c.Osctl("backup", "verify", b.URL(made))
	})
	c.Run(t, "Stalled", func(_ *testing.T, c *harness.Cluster) {
		b.waitNew(c)
		waitNoNotice(c, `backup`)
		b.SetFault(harness.Stalled)
		waitNotice(c, `A backup is overdue`)
		// The upload hangs on, and the node has to give it up by itself.
		b.SetFault(harness.NoFault)
		b.waitNew(c)
		waitNoNotice(c, `backup`)
	})
	c.Run(t, "DownKeepsTheLastOne", b.downKeepsTheLastOne)
	c.Run(t, "OthersAreLeftAlone", func(t *testing.T, _ *harness.Cluster) {
		for _, key := range foreign {
			if err := store.Stat(key); err != nil {
				t.Fatalf("%s is not one of this cluster's backups, and should have stayed: %v", key, err)
			}
		}
	})
}

// crowd puts over a page of old backups in the bucket, and as many objects that have to stay, which it returns.
func crowd(c *harness.Cluster, store *harness.S3, id string) (foreign []string) {
	old := func(cluster string, i int) string {
		return backup.Stored{ClusterID: cluster, Time: time.Date(2020, 1, 1, i, 0, 0, 0, time.UTC), Node: "etcd1"}.Name()
	}
	foreign = []string{"lab/" + id + "/notes.txt", "lab/" + old(id+"0", 0), "lab2/" + old(id, 0)}
	for i := range overOnePage {
		// This ID is listed before any other.
		foreign = append(foreign, "lab/"+old("0", i))
		c.Must(store.Put("lab/"+old(id, i), []byte("old")))
	}
	for _, key := range foreign {
		c.Must(store.Put(key, []byte("foreign")))
	}
	return foreign
}

// backups returns the keys of the cluster's, oldest first.
func (b bucket) backups(c *harness.Cluster) []string {
	keys, err := b.Keys(b.own)
	c.Must(err)
	return slices.DeleteFunc(keys, func(key string) bool { return path.Ext(key) != ".backup" })
}

// newest fails the test if there is none, as there always has to be one.
func (b bucket) newest(c *harness.Cluster) string {
	keys := b.backups(c)
	if len(keys) == 0 {
		c.Must(errors.New("the bucket has no backup left"))
	}
	return slices.Max(keys)
}

// waitNew returns the key of the next backup to arrive.
func (b bucket) waitNew(c *harness.Cluster) (newest string) {
	known := b.newest(c)
	c.Eventually("another backup", func() error {
		if newest = b.newest(c); newest == known {
			return errors.New("the newest is still " + known)
		}
		return nil
	})
	return newest
}

func (b bucket) waitCount(c *harness.Cluster, want int) {
	c.Eventually(fmt.Sprintf("the bucket to have %d fresh backups", want), func() error {
		if keys := b.backups(c); len(keys) != want || strings.HasPrefix(keys[0], b.own+"2020") {
			return fmt.Errorf("it has %d, the last of them %v", len(keys), keys[max(0, len(keys)-want):])
		}
		return nil
	})
}

// waitNotice waits until the status says the words, and the nodes are ready all the same.
func waitNotice(c *harness.Cluster, words string) {
	c.Eventually("a notice", func() error { return harness.Match(words, c.Osctl("status")) })
	c.WaitReady()
}

func waitNoNotice(c *harness.Cluster, words string) {
	c.Eventually("the notices to go", func() error {
		if notices := c.Notices(members...); strings.Contains(notices, words) {
			return errors.New(notices)
		}
		return nil
	})
}

func (b bucket) keepsByCount(t *testing.T, c *harness.Cluster) {
	b.waitCount(c, backupsKept)
	b.waitNew(c)
	b.waitCount(c, backupsKept)
	leader := leaderSeenBy(c, "etcd1")
	c.Eventually(leader+" to keep as many on its disk", func() error {
		if count := strings.Count(c.Osctl("backup", "list"), " "+leader+":"); count != backupsKept {
			return fmt.Errorf("it has %d", count)
		}
		return nil
	})
	if listed := strings.Count(c.Osctl("backup", "list", b.URL("lab")), "lab/0/"); listed != overOnePage {
		t.Errorf("osctl lists %d of the other cluster's %d backups", listed, overOnePage)
	}
	c.Refuses(`holds backups of \d+ clusters`, "backup", "verify", b.URL("lab"))
}

var madeLine = regexp.MustCompile(`msg="made a backup".* location=s3://\S+/(\w+/\S+\.backup)`)

func (b bucket) oneMemberTakesEach(t *testing.T, c *harness.Cluster) {
	leader := leaderSeenBy(c, "etcd1")
	next := others(leader)[0]
	move := &etcdserverpb.MoveLeaderRequest{TargetID: c.EtcdStatus(next).Header.MemberId}
	_, err := c.EtcdMaintenance(leader).MoveLeader(c.Deadline(), move, grpc.WaitForReady(true))
	c.Must(err)
	c.Eventually(next+" to take over the schedule", func() error { return harness.Match(next+`\.backup`, b.newest(c)) })
	b.waitNew(c)

	var made []backup.Stored
	for _, member := range members {
		for _, match := range madeLine.FindAllStringSubmatch(c.Osctl("logs", "machined", "-n", member), -1) {
			stored, _ := backup.ParseName(match[1], 0)
			made = append(made, stored)
		}
	}
	if len(made) <= backupsKept {
		t.Fatalf("the logs tell of too few backups: %v", made)
	}
	slices.SortFunc(made, backup.NewestFirst)
	for i := 1; i < len(made); i++ {
		// A name has whole seconds, and its time is taken a moment after the schedule's.
		if made[i-1].Time.Sub(made[i].Time) < backupInterval-2*time.Second {
			t.Errorf("%s and %s are for the same turn", made[i].Name(), made[i-1].Name())
		}
	}
}

func (b bucket) downKeepsTheLastOne(t *testing.T, c *harness.Cluster) {
	c.Edit(func(file *config.Cluster) { file.Backup.MaxAge = config.Duration(time.Second) })
	c.Apply()
	b.waitCount(c, 1)

	b.SetFault(harness.Down)
	waitNotice(c, `The scheduled backup failed`)
	before := b.backups(c)
	waitNotice(c, `A backup is overdue`)
	c.Refuses(`The backup is in etcd\d:`, "backup", "create")
	if now := b.backups(c); len(now) == 0 || !slices.Equal(now, before) {
		t.Fatalf("the bucket had %v and now has %v; want the last good backup kept, though it is too old", before, now)
	}

	b.SetFault(harness.NoFault)
	b.waitNew(c)
	waitNoNotice(c, `backup`)
}
