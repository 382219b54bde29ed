package etcddata

import (
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.uber.org/zap"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(dir string) (client *clientv3.Client, stop func()) {
	cfg, loopback := embed.NewConfig(), []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.Dir, cfg.ListenClientUrls, cfg.ListenPeerUrls, cfg.EnableGRPCGateway = dir, loopback, loopback, false
	cfg.ZapLoggerBuilder, cfg.TickMs, cfg.ElectionMs = embed.NewZapLoggerBuilder(zap.NewNop()), 10, 100
	server := must(embed.StartEtcd(cfg))
	<-server.Server.ReadyNotify()
	client = must(clientv3.New(clientv3.Config{Endpoints: []string{server.Clients[0].Addr().String()}, Logger: zap.NewNop()}))
	return client, func() { _ = client.Close(); server.Close() }
}

func TestAMemberIsMadeOfASnapshotOrOfADatabaseAlone(t *testing.T) {
	ctx, old, saved := t.Context(), t.TempDir(), filepath.Join(t.TempDir(), "snapshot")
	client, stop := start(old)
	revision := must(client.Put(ctx, "key", "value")).Header.Revision
	must(client.MemberAddAsLearner(ctx, []string{"http://127.0.0.1:1"}))
	must(0, os.WriteFile(saved, must(io.ReadAll(must(client.Snapshot(ctx)))), 0o600))
	must(etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_CORRUPT}))
	stop()
	must(0, os.RemoveAll(datadir.ToWALDir(old)))

	// The jump is that of a first restore, whose epoch is the time.
	const jump = 1_900_000_000_000_000
	for _, db := range []string{saved, datadir.ToBackendFileName(old)} {
		var printed strings.Builder
		if err := printRevision(&printed, db); printed.String() != strconv.FormatInt(revision, 10)+"\n" {
			t.Errorf("%s is at revision %q, %v", db, &printed, err)
		}
		dir := filepath.Join(t.TempDir(), "new")
		must(0, restore(snapshot.RestoreConfig{SnapshotPath: db, OutputDataDir: dir, Name: "new", InitialClusterToken: "token", RevisionBump: jump}, "http://127.0.0.1:2"))
		client, stop := start(dir)
		got, members := must(client.Get(ctx, "key")), must(client.MemberList(ctx)).Members
		if string(got.Kvs[0].Value) != "value" || must(client.Put(ctx, "key", "later")).Header.Revision <= revision+jump || len(members) != 1 {
			t.Errorf("from %s: %v, with the members %v", db, got, members)
		}
		if event := <-client.Watch(ctx, "key", clientv3.WithRev(revision+100)); !errors.Is(event.Err(), rpctypes.ErrCompacted) {
			t.Errorf("from %s: a watcher that had seen more gets %v", db, event)
		}
		stop()
	}
}

func TestWhatIsNoDatabaseHasNoRevision(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	must(0, os.WriteFile(path, make([]byte, 1<<16), 0o600))
	if err := printRevision(io.Discard, path); err == nil {
		t.Error("it has one")
	}
}
