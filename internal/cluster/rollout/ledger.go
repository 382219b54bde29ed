package rollout

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

// The keys carry the version of their format.
const (
	// idKey and holderKey share a lease. etcd counts a lease anew whenever a
	// leader is elected, so no reboot uses it up, not even the only member's.
	idKey     = "/keelson/rollout/v1/id"
	holderKey = "/keelson/rollout/v1/holder"
	// recordKey holds a rolloutv1.Record.
	recordKey = "/keelson/rollout/v1/record"

	// leaseSeconds outlasts the seconds for which staging can hold up etcd's disk.
	leaseSeconds = 15
	callTimeout  = 10 * time.Second
)

// ledger is the rollout's keys in etcd.
type ledger struct{ client *clientv3.Client }

func (l ledger) read(ctx context.Context) (holder string, record *rolloutv1.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	got, err := l.client.Txn(ctx).Then(clientv3.OpGet(holderKey), clientv3.OpGet(recordKey)).Commit()
	if err != nil {
		return "", nil, etcd.ErrNoQuorum
	}
	for _, kv := range got.Responses[0].GetResponseRange().Kvs {
		holder = string(kv.Value)
	}
	for _, kv := range got.Responses[1].GetResponseRange().Kvs {
		// A damaged record must not bar upgrades. The next one replaces it.
		if record = new(rolloutv1.Record); proto.Unmarshal(kv.Value, record) != nil {
			record = nil
		}
	}
	return holder, record, nil
}

// hold moves the keys to a new lease each time, so that a rival sees them change.
func (l ledger) hold(ctx context.Context, request *rolloutv1.HoldRequest) (*rolloutv1.HoldResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := l.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return nil, etcd.ErrNoQuorum
	}
	take := []clientv3.Op{
		clientv3.OpPut(idKey, request.GetId(), clientv3.WithLease(lease.ID)),
		clientv3.OpPut(holderKey, request.GetHolder(), clientv3.WithLease(lease.ID)),
	}
	if request.GetRecord() != nil {
		record, err := proto.Marshal(request.GetRecord())
		if err != nil {
			return nil, err
		}
		take = append(take, clientv3.OpPut(recordKey, string(record)))
	}
	free := []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(idKey), "=", 0)}
	result, err := l.client.Txn(ctx).If(ours(request.GetId())).Then(take...).
		Else(clientv3.OpTxn(free, take, []clientv3.Op{clientv3.OpGet(holderKey)})).Commit()
	if err != nil {
		return nil, etcd.ErrNoQuorum
	}
	reply := &rolloutv1.HoldResponse{Held: result.Succeeded || result.Responses[0].GetResponseTxn().Succeeded}
	if !reply.Held {
		for _, kv := range result.Responses[0].GetResponseTxn().Responses[0].GetResponseRange().Kvs {
			reply.Holder, reply.Renewal = string(kv.Value), kv.ModRevision
		}
	}
	return reply, nil
}

func ours(id string) clientv3.Cmp { return clientv3.Compare(clientv3.Value(idKey), "=", id) }

func (l ledger) release(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := l.client.Txn(ctx).If(ours(id)).Then(clientv3.OpDelete(idKey), clientv3.OpDelete(holderKey)).Commit(); err != nil {
		return etcd.ErrNoQuorum
	}
	return nil
}

func (s *Server) ledger(id string) (ledger, error) {
	if id == "" {
		return ledger{}, status.Error(codes.InvalidArgument, "the rollout has no ID")
	}
	if err := s.serving(); err != nil {
		return ledger{}, err
	}
	client, err := s.Etcd.Cluster()
	return ledger{client}, elsewhere(err)
}

// Hold implements rolloutv1.RolloutServiceServer.
func (s *Server) Hold(ctx context.Context, request *rolloutv1.HoldRequest) (*rolloutv1.HoldResponse, error) {
	l, err := s.ledger(request.GetId())
	if err != nil {
		return nil, err
	}
	reply, err := l.hold(ctx, request)
	return reply, elsewhere(err)
}

// Release implements rolloutv1.RolloutServiceServer.
func (s *Server) Release(ctx context.Context, request *rolloutv1.ReleaseRequest) (*rolloutv1.ReleaseResponse, error) {
	l, err := s.ledger(request.GetId())
	if err != nil {
		return nil, err
	}
	return &rolloutv1.ReleaseResponse{}, elsewhere(l.release(ctx, request.GetId()))
}
