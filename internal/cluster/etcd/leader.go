package etcd

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/membership"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/pace"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// firstPatience doubles with each drop of the same node, up to maxDoublings
	// times: an index stands still while a large snapshot is on its way.
	firstPatience = 30 * time.Second
	maxDoublings  = 4
	// stalledSeconds is how long a dropped node lets others go first.
	stalledSeconds = 10
)

// leader does the chores of the node whose member leads. They are about other
// nodes, so none of them makes this one wait.
type leader struct {
	clients     *Clients
	disruptions *Disruptions
	progress    membership.Progress
	pacer       pace.Pacer
	drops       map[string]int
	lastError   string
}

func newLeader(clients *Clients, disruptions *Disruptions) *leader {
	return &leader{clients: clients, disruptions: disruptions, drops: map[string]int{}}
}

func (l *leader) controller() graph.Controller {
	return graph.Controller{
		Name:      "etcd-leader",
		Inputs:    graph.Kinds{resources.Config, resources.Records, Local, Members},
		Reconcile: l.reconcile,
	}
}

func (l *leader) reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, _ := resources.Config.Get(tx)
	if local, _ := Local.Get(tx); !local.Leader {
		l.progress = membership.Progress{}
		return nil
	}
	records, _ := resources.Records.Get(tx)
	var err error
	for name, m := range Members.List(tx) {
		record, known := records[name]
		switch {
		case known && (record.Removed || !record.Roles.Has(config.RoleEtcd)):
			tx.After(2 * idlePoll)
			err = errors.Join(err, l.disruptions.Remove(ctx, name, func() error { return nil }))
		case m.Learner:
			began := time.Now()
			err = errors.Join(err, l.review(ctx, cfg.Settings.Node))
			tx.After(l.pacer.Pause(eagerPoll, time.Since(began)))
		}
	}
	if err != nil && err.Error() != l.lastError {
		l.lastError = err.Error()
		slog.Warn("could not change etcd's members", "error", err)
	}
	return nil
}

func (l *leader) review(ctx context.Context, self string) error {
	client, err := l.clients.member(self)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := client.MemberList(ctx)
	if err != nil {
		return err
	}
	learner, ok := membersOf(list.Members).Learner()
	if !ok {
		return nil
	}
	own, err := l.clients.status(ctx, self)
	if err != nil {
		return err
	}
	var step membership.Step
	patience := firstPatience << min(l.drops[learner.Name], maxDoublings)
	step, l.progress = l.progress.Review(l.clients.look(ctx, learner), own.RaftAppliedIndex, time.Now(), patience)
	if step == membership.Remove {
		return l.drop(ctx, client, learner)
	}
	if step != membership.Promote {
		return nil
	}
	if _, err := client.MemberPromote(ctx, learner.ID); err != nil {
		if errors.Is(err, rpctypes.ErrMemberLearnerNotReady) {
			return nil
		}
		return err
	}
	delete(l.drops, learner.Name)
	slog.Info("promoted learner", "node", learner.Name)
	return nil
}

func (l *leader) drop(ctx context.Context, client *clientv3.Client, learner membership.Member) error {
	lease, err := client.Grant(ctx, stalledSeconds)
	if err != nil {
		return err
	}
	if _, err := client.Put(ctx, stalledPrefix+learner.Name, "", clientv3.WithLease(lease.ID)); err != nil {
		return err
	}
	if _, err := client.MemberRemove(ctx, learner.ID); err != nil {
		return err
	}
	l.drops[learner.Name]++
	slog.Info("dropped learner", "node", learner.Name)
	return nil
}
