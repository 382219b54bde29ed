package rollout

import (
	"bytes"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startEtcd runs a lone member on loopback.
func startEtcd(dir string) (client *clientv3.Client, stop func()) {
	cfg := embed.NewConfig()
	loopback := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.Dir, cfg.ListenClientUrls, cfg.ListenPeerUrls, cfg.EnableGRPCGateway = dir, loopback, loopback, false
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	server := must(embed.StartEtcd(cfg))
	<-server.Server.ReadyNotify()
	client = must(clientv3.New(clientv3.Config{Endpoints: []string{server.Clients[0].Addr().String()}, Logger: zap.NewNop()}))
	return client, func() { _ = client.Close(); server.Close() }
}

func TestOneRolloutHoldsTheLeaseAcrossAReboot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	client, stop := startEtcd(dir)
	defer func() { stop() }()
	hold := func(id string) *rolloutv1.HoldResponse {
		return must(ledger{client}.hold(t.Context(), &rolloutv1.HoldRequest{Id: id, Holder: "by " + id, Record: &rolloutv1.Record{RootHash: id}}))
	}
	first, rival, renewed, later := hold("a"), hold("b"), hold("a"), hold("b")
	if !first.Held || !renewed.Held || rival.Held || rival.Holder != "by a" || later.Renewal <= rival.Renewal {
		t.Fatalf("got %v, %v, %v and %v", first, rival, renewed, later)
	}
	must(0, ledger{client}.release(t.Context(), "b"))

	stop()
	// The member is down for longer than the lease lasts.
	time.Sleep((leaseSeconds + 1) * time.Second)
	client, stop = startEtcd(dir)
	if holder, record, err := (ledger{client}).read(t.Context()); holder != "by a" || record.GetRootHash() != "a" || hold("b").Held {
		t.Fatalf("after the reboot: %q, %v, %v", holder, record, err)
	}
	for start := time.Now(); !hold("b").Held; time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > 4*leaseSeconds*time.Second {
			t.Fatal("a lease that is not renewed did not lapse")
		}
	}
	if hold("a").Held {
		t.Fatal("the first holder took the lease back")
	}
	if must(0, ledger{client}.release(t.Context(), "b")); !hold("c").Held {
		t.Fatal("a lease that was given back is not free")
	}
}

func TestSnapshotsAreVerifiedAndBounded(t *testing.T) {
	t.Parallel()
	client, stop := startEtcd(t.TempDir())
	defer stop()
	data := must(io.ReadAll(must(client.Snapshot(t.Context()))))
	dir := filepath.Join(t.TempDir(), "snapshots")
	var paths []string
	for i := range 10 {
		// The clock runs backwards.
		path, size, err := keepSnapshot(dir, bytes.NewReader(data), time.Unix(int64(1000-i), 0))
		if err != nil || size != int64(len(data)) || !bytes.Equal(must(os.ReadFile(path)), data) {
			t.Fatalf("got %s of %d bytes: %v", path, size, err)
		}
		paths = append(paths, path)
	}
	altered := slices.Clone(data)
	altered[100] ^= 1
	for _, bad := range [][]byte{nil, data[:len(data)-1], altered} {
		if _, _, err := keepSnapshot(dir, bytes.NewReader(bad), time.Now()); err == nil {
			t.Errorf("a damaged snapshot of %d bytes was kept", len(bad))
		}
	}
	if left := must(filepath.Glob(dir + "/*")); !slices.Equal(left, paths[len(paths)-keptSnapshots:]) {
		t.Errorf("left %q of %q", left, paths)
	}
}
