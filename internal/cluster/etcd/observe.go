package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/membership"
)

const (
	// answerTimeout is how long a member may take before it counts as down.
	answerTimeout = 3 * time.Second
	// callTimeout bounds a call that needs a quorum, and so perhaps an election.
	callTimeout = 10 * time.Second
)

// ErrNoQuorum stands for any failure to hear from a quorum.
var ErrNoQuorum = errors.New("etcd does not answer, as when half or more of its members are down; see osctl status, and bring them back or, if they are lost, run: osctl restore --from survivor")

var errFull = errors.New("etcd has reached its quota, and takes no writes until it has made room; see: osctl status")

// ErrInterrupted is the ErrNoQuorum of a write that may have been made: the balancer left its
// member, or the leader changed. The next call may well succeed, so the caller reads again.
var ErrInterrupted = fmt.Errorf("%w", ErrNoQuorum)

// WriteFailure puts the error of a write in words.
func WriteFailure(err error) error {
	switch own, _ := errors.AsType[rpctypes.EtcdError](err); {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return errFull
	case status.Code(err) == codes.Unavailable, own.Code() == codes.Unavailable:
		return ErrInterrupted
	}
	return ErrNoQuorum
}

// List returns the members as a quorum has them, with nothing about their health.
func (c *Clients) List(ctx context.Context) (membership.Members, error) {
	client, err := c.Cluster()
	if err != nil {
		return nil, ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := client.MemberList(ctx)
	if err != nil {
		return nil, ErrNoQuorum
	}
	return membersOf(list.Members), nil
}

func membersOf(list []*etcdserverpb.Member) membership.Members {
	members := make(membership.Members, len(list))
	for i, m := range list {
		// A member has no name of its own until it has run.
		members[i] = membership.Member{ID: m.ID, Name: m.Name, Learner: m.IsLearner, Started: m.Name != ""}
		for _, peer := range m.PeerURLs {
			if parsed, err := url.Parse(peer); err == nil {
				members[i].Name = parsed.Hostname()
			}
		}
	}
	return members
}

// Observe is List with a fresh look at every member.
func (c *Clients) Observe(ctx context.Context) (membership.Members, error) {
	members, err := c.List(ctx)
	var looks sync.WaitGroup
	for i := range members {
		looks.Go(func() { members[i] = c.look(ctx, members[i]) })
	}
	looks.Wait()
	return members, err
}

func (c *Clients) look(ctx context.Context, m membership.Member) membership.Member {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	status, err := c.status(ctx, m.Name)
	// Another member may answer under the name by now.
	if err != nil || status.Header.GetMemberId() != m.ID {
		return m
	}
	m.Applied, m.Leader = status.RaftAppliedIndex, status.Leader == m.ID
	m.Space = spaceOf(status)
	if m.Learner {
		m.Healthy = status.Leader != 0
	} else {
		m.Healthy = c.Check(ctx, m.Name) == nil
	}
	return m
}

// status asks over the kept connection. clientv3's own Status dials anew for every call.
func (c *Clients) status(ctx context.Context, node string) (*clientv3.StatusResponse, error) {
	client, err := c.member(node)
	if err != nil {
		return nil, err
	}
	remote := etcdserverpb.NewMaintenanceClient(client.ActiveConnection())
	return clientv3.NewMaintenanceFromMaintenanceClient(remote, client).Status(ctx, clientURL(node))
}

func spaceOf(status *clientv3.StatusResponse) membership.Space {
	return membership.Space{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: status.DbSizeQuota}
}

// alarmed goes by the words in a member's status, since asking for the alarms is a write to every member's log.
func alarmed(status *clientv3.StatusResponse, alarm etcdserverpb.AlarmType) bool {
	return slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, alarm.String()) })
}
