package etcd

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/pace"
)

const (
	eagerPoll = 100 * time.Millisecond
	idlePoll  = time.Second
)

// Controllers returns the controllers of the node's member.
func Controllers(clients *Clients, disruptions *Disruptions) []graph.Controller {
	return []graph.Controller{
		(&member{disruptions: disruptions}).controller(),
		{
			Name:      "etcd-status",
			Inputs:    graph.Kinds{resources.Config, resources.Service, OwnSeat},
			Outputs:   graph.Kinds{Local, Members},
			Reconcile: paced(clients.reportStatus),
		},
		newLeader(clients, disruptions).controller(),
		disruptions.controller(),
		(&upkeep{clients: clients, disruptions: disruptions}).controller(),
	}
}

// paced runs a pass again after the pause that it names, if any, stretched by what the pass cost.
func paced(pass func(context.Context, *graph.Tx) (time.Duration, error)) graph.Func {
	var pacer pace.Pacer
	return func(ctx context.Context, tx *graph.Tx) error {
		began := time.Now()
		pause, err := pass(ctx, tx)
		if pause > 0 {
			tx.After(pacer.Pause(pause, time.Since(began)))
		}
		return err
	}
}

func (c *Clients) reportStatus(ctx context.Context, tx *graph.Tx) (time.Duration, error) {
	cfg, configured := resources.Config.Get(tx)
	seat, _ := OwnSeat.Get(tx)
	if process, _ := resources.Service.GetID(tx, resources.Etcd); !configured || seat == nil || process.PID == 0 {
		Local.Delete(tx)
		publishMembers(tx, nil)
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	self := cfg.Settings.Node
	answer, err := c.status(ctx, self)
	if err != nil {
		Local.Delete(tx)
		return eagerPoll, wait.For("etcd to start and find a quorum")
	}
	status := Status{ID: answer.Header.GetMemberId(), Learner: answer.IsLearner, Leader: answer.Leader == answer.Header.GetMemberId()}
	status.Fullness = spaceOf(answer).Fullness()
	status.Full, status.Corrupt = alarmed(answer, etcdserverpb.AlarmType_NOSPACE), alarmed(answer, etcdserverpb.AlarmType_CORRUPT)
	if status.Learner {
		Local.Set(tx, status)
		return eagerPoll, wait.For("the leader to promote this etcd learner")
	}
	c.listLocally(ctx, tx, self, answer.Leader)
	status.Healthy = answer.Leader != 0 && c.Check(ctx, self) == nil
	Local.Set(tx, status)
	if !status.Healthy {
		return eagerPoll, wait.For("a quorum of etcd's members")
	}
	return idlePoll, nil
}

// listLocally needs no quorum. On failure the last list stands.
func (c *Clients) listLocally(ctx context.Context, tx *graph.Tx, self string, leader uint64) {
	client, err := c.member(self)
	if err != nil {
		return
	}
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return
	}
	listed := map[string]Listed{}
	for _, m := range membersOf(list.Members) {
		listed[m.Name] = Listed{ID: m.ID, Learner: m.Learner, Leader: m.ID == leader}
	}
	publishMembers(tx, listed)
}

func publishMembers(tx *graph.Tx, listed map[string]Listed) {
	for name := range Members.List(tx) {
		if _, ok := listed[name]; !ok {
			Members.DeleteID(tx, name)
		}
	}
	for name, m := range listed {
		Members.SetID(tx, name, m)
	}
}
