package registry

import (
	"context"
	"log/slog"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// settingsPrefix holds each node's signed settings, from which a restore recreates a lost cluster file.
const settingsPrefix = "/keelson/settings/"

// KeepSettings stores the settings that a node was admitted with. The node does
// not need them there, and calls again within seconds, so a failure is only logged.
func (r *Registry) KeepSettings(ctx context.Context, name string, generation uint64, settings document.Envelope) {
	if err := r.keepSettings(ctx, settingsPrefix+name, generation, settings); err != nil {
		slog.Warn("could not keep a node's settings for backups", "node", name, "error", err)
	}
}

func (r *Registry) keepSettings(ctx context.Context, key string, generation uint64, settings document.Envelope) error {
	client, err := r.clients.Cluster()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	got, err := client.Get(ctx, key)
	if err != nil {
		return err
	}
	var revision int64
	for _, kv := range got.Kvs {
		held, err := document.Peek[document.Settings](kv.Value)
		if string(kv.Value) == string(settings) || (err == nil && held.Generation > generation) {
			return nil
		}
		revision = kv.ModRevision
	}
	_, err = client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(settings))).Commit()
	return err
}

// Configs reads, as one member has them, the generation of every record and the
// settings of every node that was not removed. It needs no quorum.
func Configs(ctx context.Context, member *clientv3.Client) (generations map[string]uint64, settings map[string]document.Envelope, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all := func(prefix string) clientv3.Op {
		return clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithSerializable())
	}
	got, err := member.Txn(ctx).Then(all(prefix), all(settingsPrefix)).Commit()
	if err != nil {
		return nil, nil, err
	}
	known := records{}
	generations, settings = map[string]uint64{}, map[string]document.Envelope{}
	for _, kv := range got.Responses[0].GetResponseRange().GetKvs() {
		absorb(known, kv)
	}
	for name, record := range known {
		generations[name] = record.Generation
	}
	for _, kv := range got.Responses[1].GetResponseRange().GetKvs() {
		if name := strings.TrimPrefix(string(kv.Key), settingsPrefix); !known[name].Removed {
			settings[name] = kv.Value
		}
	}
	return generations, settings, nil
}
