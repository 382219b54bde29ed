// Package registry owns the record that etcd keeps of every node. A record pins
// the first machine to join under a name, until a newer config replaces it, and
// becomes a tombstone when the node is removed.
package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	prefix      = "/keelson/nodes/"
	callTimeout = 10 * time.Second
)

// Registry reads and writes records with a quorum.
type Registry struct{ clients *etcd.Clients }

// New returns the registry in the etcd that clients reach.
func New(clients *etcd.Clients) *Registry { return &Registry{clients: clients} }

// Get returns a zero record for a name that has none.
func (r *Registry) Get(ctx context.Context, name string) (resources.Record, error) {
	var record resources.Record
	err := r.update(ctx, name, func(held resources.Record) resources.Record { record = held; return held })
	return record, err
}

// Admit stores the record that a machine offers, or says why not. A newcomer
// whose release is older than floor is held back.
func (r *Registry) Admit(ctx context.Context, name string, offered resources.Record, floor string) (refusal *resources.Refusal, err error) {
	var known bool
	err = r.update(ctx, name, func(held resources.Record) (next resources.Record) {
		known = Pins(held, offered.Key) && !held.Outdated
		if next, refusal = Admit(held, offered); refusal == nil && !known {
			next, refusal = HoldBack(next, floor)
		}
		return next
	})
	if err == nil && refusal == nil && !known {
		slog.Info("admitted node", "node", name, "generation", offered.Generation)
	}
	return refusal, err
}

// Bury refuses the node's present and earlier configs from now on.
func (r *Registry) Bury(ctx context.Context, name string) error {
	return r.update(ctx, name, Bury)
}

// update writes only a change, and starts over if another server wrote first, or the answer is lost.
// A tombstone, for one, makes the balancer drop its connections to that node.
func (r *Registry) update(ctx context.Context, name string, change func(resources.Record) resources.Record) error {
	client, err := r.clients.Cluster()
	if err != nil {
		return etcd.ErrNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		got, err := client.Get(ctx, prefix+name)
		if err != nil {
			return etcd.ErrNoQuorum
		}
		var held resources.Record
		var revision int64
		for _, kv := range got.Kvs {
			if err := json.Unmarshal(kv.Value, &held); err != nil {
				return fmt.Errorf("the record of %s in etcd is damaged", name)
			}
			revision = kv.ModRevision
		}
		next := encode(change(held))
		if bytes.Equal(next, encode(held)) {
			return nil
		}
		result, err := client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(prefix+name), "=", revision)).
			Then(clientv3.OpPut(prefix+name, string(next))).Commit()
		if err != nil {
			if err = etcd.WriteFailure(err); !errors.Is(err, etcd.ErrInterrupted) {
				return err
			}
		} else if result.Succeeded {
			return nil
		}
	}
}

func encode(record resources.Record) []byte {
	data, _ := json.Marshal(record) // Strings, bytes, numbers and addresses always encode.
	return data
}
