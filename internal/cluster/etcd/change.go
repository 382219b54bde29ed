package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/membership"
)

// stalledPrefix holds a leased key for each node whose learner was just
// dropped, so that the others get their turn before it tries again.
const stalledPrefix = "/keelson/stalled/"

// AddLearner gives a seat to a node that has no log.
func (d *Disruptions) AddLearner(ctx context.Context, node string) (Seat, error) {
	members, err := d.clients.List(ctx)
	if err != nil {
		return Seat{}, err
	}
	step, about := members.Join(node)
	if step == membership.Remove {
		if err := d.Remove(ctx, node, func() error { return nil }); err != nil {
			return Seat{}, fmt.Errorf("its earlier member cannot be replaced: %w", err)
		}
		return d.AddLearner(ctx, node)
	}
	if step == membership.Wait {
		return Seat{}, membership.Refusal(about.Name + " is the learner for now")
	}
	if step == membership.Add {
		if members, err = d.clients.add(ctx, node); err != nil {
			return Seat{}, err
		}
	}
	own, _ := members.Named(node)
	peers := make([]string, len(members))
	for i, m := range members {
		peers[i] = m.Name + "=" + PeerURL(m.Name)
	}
	return Seat{ID: own.ID, InitialCluster: strings.Join(peers, ",")}, nil
}

func (c *Clients) add(ctx context.Context, node string) (membership.Members, error) {
	client, err := c.Cluster()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stalled, err := client.Get(ctx, stalledPrefix+node, clientv3.WithCountOnly())
	if err != nil {
		return nil, ErrNoQuorum
	}
	if stalled.Count > 0 {
		return nil, membership.Refusal("its last learner stalled and was dropped, so others go first")
	}
	added, err := client.MemberAddAsLearner(ctx, []string{PeerURL(node)})
	if errors.Is(err, rpctypes.ErrTooManyLearners) {
		return nil, membership.Refusal("another node is the learner for now")
	} else if err != nil {
		return nil, fmt.Errorf("etcd did not add the learner: %w", err)
	}
	slog.Info("added learner", "node", node)
	return membersOf(added.Members), nil
}

// MayRemove says whether Remove would go ahead now, and changes nothing.
func (d *Disruptions) MayRemove(ctx context.Context, node string) error {
	members, err := d.clients.Observe(ctx)
	if err == nil {
		err = members.MayRemove(node)
	}
	if err != nil || !members.Disrupts(node) {
		return err
	}
	// A holder that is healthy again is about to give the key back.
	held, revision, err := d.read(ctx)
	if holder, listed := members.Named(held.Node); revision != 0 && listed && !holder.Healthy {
		return held.refusal()
	}
	return err
}

// Remove takes a node's member out, if it has one and quorum allows. It calls
// commit once the removal is sure to be allowed, and before it is made.
func (d *Disruptions) Remove(ctx context.Context, node string, commit func() error) error {
	allowed := func(members membership.Members) error { return members.MayRemove(node) }
	members, err := d.clients.Observe(ctx)
	if err != nil {
		return err
	}
	if err := allowed(members); err != nil {
		return err
	}
	if members.Disrupts(node) {
		var done func()
		if members, done, err = d.begin(ctx, node, "its removal", allowed); err != nil {
			return err
		}
		defer done()
	}
	if err := commit(); err != nil {
		return err
	}
	return d.clients.remove(ctx, members, node)
}

func (c *Clients) remove(ctx context.Context, members membership.Members, node string) error {
	leaving, listed := members.Named(node)
	if !listed {
		return nil
	}
	// The call goes to a member that stays, as the one that leaves may never answer.
	successor, ok := members.Successor(node)
	if !ok {
		return ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if leaving.Leader {
		if err := c.handOver(ctx, node, successor); err != nil {
			// The others then elect a leader by themselves, a second later.
			slog.Warn("could not hand over leadership", "node", node, "error", err)
		}
	}
	client, err := c.member(successor.Name)
	if err != nil {
		return err
	}
	if _, err := client.MemberRemove(ctx, leaving.ID); err != nil && !errors.Is(err, rpctypes.ErrMemberNotFound) && !gone(ctx, client, leaving.ID) {
		return fmt.Errorf("etcd did not remove the member: %w; run the command again", err)
	}
	slog.Info("removed member", "node", node)
	return nil
}

// gone reports whether a member is out although the call for that failed. The leader also removes
// the member of a removed node, and raft drops the later of two such changes without an answer.
func gone(ctx context.Context, client *clientv3.Client, id uint64) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	list, err := client.MemberList(ctx)
	return err == nil && !slices.ContainsFunc(list.Members, func(m *etcdserverpb.Member) bool { return m.ID == id })
}

func (c *Clients) handOver(ctx context.Context, leader string, to membership.Member) error {
	client, err := c.member(leader)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	_, err = client.MoveLeader(ctx, to.ID)
	return err
}
