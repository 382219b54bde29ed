package vip

import (
	"context"
	"encoding/json"
	"net/netip"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// Each address has its own key, so a change of the setting needs no order among the nodes.
	keyPrefix    = "/keelson/vip/"
	claimVersion = 1
	// callTimeout leaves a holder a second try after a write that a dying leader took with it.
	callTimeout = 2 * time.Second
	secondAsk   = round / 5
)

// claim names a holder. The boot tells two machines of one name apart, and outlasts machined.
type claim struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	Boot    string `json:"boot"`
}

type connect = func() (*clientv3.Client, error)

// ledger is one node's access to the claim on one address.
type ledger struct {
	client connect
	// nearby leads to the node's own member, and is nil if it has none.
	nearby  connect
	address netip.Addr
	own     claim
}

func (l ledger) key() string { return keyPrefix + l.address.String() }

func (l ledger) value() string {
	data, _ := json.Marshal(l.own) // A number and strings always encode.
	return string(data)
}

// sighting is the outcome of one read.
type sighting struct {
	held     claim
	revision int64
	err      error
}

// read needs no leader, so a claim's time runs during an election. An answer that
// is out of date does no harm, as take then fails. The balancer needs seconds to
// leave a member that died with the holder, so the node's own is asked meanwhile.
func (l ledger) read(ctx context.Context) (held claim, revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, round)
	defer cancel()
	first, second := make(chan sighting, 1), make(chan sighting, 1)
	go func() { first <- l.readFrom(ctx, l.client) }()
	if l.nearby != nil {
		defer time.AfterFunc(secondAsk, func() { second <- l.readFrom(ctx, l.nearby) }).Stop()
	}
	for {
		select {
		case s := <-first:
			return s.held, s.revision, s.err
		case s := <-second:
			if s.err == nil {
				return s.held, s.revision, nil
			}
		}
	}
}

func (l ledger) readFrom(ctx context.Context, from connect) (s sighting) {
	client, err := from()
	if err != nil {
		return sighting{err: err}
	}
	got, err := client.Get(ctx, l.key(), clientv3.WithSerializable())
	if err != nil || len(got.Kvs) == 0 {
		return sighting{err: err}
	}
	_ = json.Unmarshal(got.Kvs[0].Value, &s.held) // One that cannot be read is someone else's.
	s.revision = got.Kvs[0].ModRevision
	return s
}

// take succeeds if the claim is still at that revision.
func (l ledger) take(ctx context.Context, revision int64) (bool, error) {
	return l.commit(ctx, clientv3.Compare(clientv3.ModRevision(l.key()), "=", revision), clientv3.OpPut(l.key(), l.value()))
}

func (l ledger) renew(ctx context.Context) (bool, error) {
	return l.commit(ctx, l.isOwn(), clientv3.OpPut(l.key(), l.value()))
}

func (l ledger) withdraw(ctx context.Context) error {
	_, err := l.commit(ctx, l.isOwn(), clientv3.OpDelete(l.key()))
	return err
}

func (l ledger) isOwn() clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(l.key()), "=", l.value())
}

func (l ledger) commit(ctx context.Context, condition clientv3.Cmp, op clientv3.Op) (bool, error) {
	client, err := l.client()
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := client.Txn(ctx).If(condition).Then(op).Commit()
	return err == nil && result.Succeeded, err
}
