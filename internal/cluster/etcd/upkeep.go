package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/membership"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	// defragmentedKey holds the time of the last scheduled round, in RFC 3339.
	defragmentedKey = "/keelson/v1/defragmented"
	// choreTimeout bounds a compaction, or the defragmentation of one member.
	choreTimeout = 5 * time.Minute
	alarmPoll    = 2 * time.Second
	tightPoll    = 30 * time.Second
	upkeepPoll   = 10 * time.Minute
)

// upkeep keeps etcd's files small and sound. Only the leader's node acts, which
// is what has members take turns even when etcd is too full to store the disruption key.
type upkeep struct {
	clients     *Clients
	disruptions *Disruptions
	background  graph.Background
}

func (u *upkeep) controller() graph.Controller {
	return graph.Controller{
		Name:      "etcd-upkeep",
		Inputs:    graph.Kinds{resources.Config, Local},
		Outputs:   graph.Kinds{resources.Notices},
		Reconcile: u.reconcile,
	}
}

func (u *upkeep) reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, _ := resources.Config.Get(tx)
	local, _ := Local.Get(tx)
	resources.Notices.SetID(tx, "etcd", local.notices())
	if !local.Leader {
		return nil
	}
	self, every := cfg.Settings.Node, cfg.Settings.Upkeep.Defragment()
	poll, chore := min(every, upkeepPoll), func() error { return u.keepSchedule(ctx, self, every) }
	switch {
	case local.Full || local.Corrupt:
		poll, chore = alarmPoll, func() error { return u.answerAlarms(ctx, self) }
	case !local.Healthy:
		return nil
	case local.Fullness > 0:
		poll, chore = min(poll, tightPoll), func() error { return u.defragmentAll(ctx, self, true) }
	}
	tx.After(poll)
	u.background.Start("etcd's upkeep", chore)
	return nil
}

func (s Status) notices() (notices []string) {
	const mend = "Delete what is not needed, or raise etcd.args.quota-backend-bytes."
	if s.Corrupt {
		notices = append(notices, "etcd's members differ in their data, and it serves nobody. If this lasts, no majority agrees; run: osctl restore")
	}
	if s.Full {
		return append(notices, "etcd is at its quota, and takes no writes until it has made room. If this lasts, the data is too large. "+mend)
	}
	if s.Fullness > 0 {
		notices = append(notices, fmt.Sprintf("etcd's database has reached %d%% of its quota. %s", s.Fullness, mend))
	}
	return notices
}

func (u *upkeep) keepSchedule(ctx context.Context, self string, every time.Duration) error {
	client, err := u.clients.member(self)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	ctx = clientv3.WithRequireLeader(ctx)
	got, err := client.Get(ctx, defragmentedKey)
	if err != nil {
		return err
	}
	for _, kv := range got.Kvs {
		// A time that cannot be read, or lies ahead, is as good as long ago.
		if last, _ := time.Parse(time.RFC3339, string(kv.Value)); time.Since(last).Abs() < every {
			return nil
		}
		if err := u.defragmentAll(ctx, self, true); err != nil {
			return err
		}
	}
	_, err = client.Put(ctx, defragmentedKey, time.Now().UTC().Format(time.RFC3339))
	return err
}

func (u *upkeep) defragmentAll(ctx context.Context, self string, withKey bool) error {
	members, err := u.clients.Observe(ctx)
	if err != nil {
		return err
	}
	for _, name := range members.ToDefragment() {
		if own, err := u.clients.status(ctx, self); err != nil || own.Leader != own.Header.GetMemberId() {
			return errors.Join(err, errors.New("another member leads now"))
		}
		if err := u.defragment(ctx, name, withKey); err != nil {
			return fmt.Errorf("defragmenting %s: %w", name, err)
		}
	}
	return nil
}

func (u *upkeep) defragment(ctx context.Context, name string, withKey bool) error {
	if withKey {
		_, done, err := u.disruptions.begin(ctx, name, "defragmentation", func(members membership.Members) error { return members.MayStop(name, true) })
		if err != nil {
			return err
		}
		defer done()
	}
	client, err := u.clients.member(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, choreTimeout)
	defer cancel()
	slog.Info("defragmenting member", "node", name)
	if _, err = etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Defragment(ctx, &etcdserverpb.DefragmentRequest{}); err == nil {
		slog.Info("defragmented member", "node", name)
	}
	return err
}

func (u *upkeep) answerAlarms(ctx context.Context, self string) error {
	client, err := u.clients.member(self)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 6*choreTimeout)
	defer cancel()
	ctx = clientv3.WithRequireLeader(ctx)
	list, err := client.AlarmList(ctx)
	if err != nil || len(list.Alarms) == 0 {
		return err
	}
	// Nothing can be compacted while a member is corrupt, so that comes first.
	alarms := list.Alarms
	var mended bool
	if i := slices.IndexFunc(alarms, func(a *etcdserverpb.AlarmMember) bool { return a.Alarm == etcdserverpb.AlarmType_CORRUPT }); i >= 0 {
		alarms = alarms[i : i+1]
		mended, err = u.expel(ctx, client, self, alarms[0].MemberID)
	} else {
		mended, err = u.freeSpace(ctx, client, self)
	}
	for _, alarm := range alarms {
		if err == nil && mended {
			_, err = client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
			slog.Info("clearing etcd's alarm", "alarm", alarm.Alarm.String())
		}
	}
	return err
}

// freeSpace takes no key and checks no quorum: the cluster is already as good as down.
func (u *upkeep) freeSpace(ctx context.Context, client *clientv3.Client, self string) (bool, error) {
	own, err := u.clients.status(ctx, self)
	if err != nil {
		return false, err
	}
	if _, err := client.Compact(ctx, own.Header.GetRevision(), clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return false, err
	}
	if err := u.defragmentAll(ctx, self, false); err != nil {
		return false, err
	}
	members, err := u.clients.Observe(ctx)
	return members.HaveRoom(), err
}

// expel removes a corrupt member, whose node then joins again as a new one.
func (u *upkeep) expel(ctx context.Context, client *clientv3.Client, self string, id uint64) (gone bool, err error) {
	members, err := u.clients.Observe(ctx)
	i := slices.IndexFunc(members, func(m membership.Member) bool { return m.ID == id })
	switch {
	case err != nil, id == 0: // etcd names no member if no majority agrees.
		return false, err
	case i < 0:
		return true, nil
	case !members.MayExpel(id):
		return false, nil
	case members[i].Name == self:
		// The next leader does the rest.
		return false, u.clients.handOver(ctx, self, members[slices.IndexFunc(members, func(m membership.Member) bool { return m.ID != id && !m.Learner && m.Space.Quota > 0 })])
	}
	if _, err = client.MemberRemove(ctx, id); err == nil {
		slog.Warn("removed corrupt member", "node", members[i].Name)
	}
	return err == nil, err
}
