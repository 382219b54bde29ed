package registry

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

type records = map[string]resources.Record

// Controllers returns the controller that mirrors the records, and nothing else in etcd, into the graph.
func (r *Registry) Controllers() []graph.Controller {
	var latest atomic.Pointer[records]
	following := false
	return []graph.Controller{{
		Name:    "registry",
		Inputs:  graph.Kinds{resources.Balancer},
		Outputs: graph.Kinds{resources.Records},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			if balancer, _ := resources.Balancer.GetID(tx, resources.Etcd); len(balancer.Healthy) == 0 {
				return nil
			}
			if !following {
				client, err := r.clients.Cluster()
				if err != nil {
					return err
				}
				following = true
				go follow(ctx, client, func(all records) { latest.Store(&all); tx.Wake() })
			}
			all := latest.Load()
			if all == nil {
				return wait.For("%s", resources.Records.Awaited)
			}
			resources.Records.Set(tx, *all)
			return nil
		},
	}}
}

func follow(ctx context.Context, client *clientv3.Client, publish func(records)) {
	for ctx.Err() == nil {
		listAndWatch(ctx, client, publish)
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// listAndWatch returns when the watch breaks, as it does when its member loses the leader.
func listAndWatch(ctx context.Context, client *clientv3.Client, publish func(records)) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	list, err := client.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return
	}
	all := records{}
	for _, kv := range list.Kvs {
		absorb(all, kv)
	}
	publish(maps.Clone(all))
	for batch := range client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(list.Header.Revision+1)) {
		if batch.Err() != nil {
			return
		}
		for _, event := range batch.Events {
			absorb(all, event.Kv)
		}
		publish(maps.Clone(all))
	}
}

// absorb takes a deleted key, which has no value, and a damaged one alike for no record.
func absorb(all records, kv *mvccpb.KeyValue) {
	name := strings.TrimPrefix(string(kv.Key), prefix)
	var record resources.Record
	if json.Unmarshal(kv.Value, &record) != nil {
		delete(all, name)
		return
	}
	all[name] = record
}
