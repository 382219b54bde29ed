package vip

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/network/nettest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var address = netip.MustParseAddr("192.0.2.10")

// bench is the control plane cp1, with a real etcd and a real link.
type bench struct {
	t         *testing.T
	neighbour *nettest.Neighbour
	// rival is the ledger of cp2.
	rival  ledger
	cutOff atomic.Bool

	graph     *graph.Graph
	crash     func()
	configure func(vip netip.Addr)
	healthy   func(apiServers ...string)
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func newBench(t *testing.T) *bench {
	b := &bench{t: t, neighbour: nettest.NewNeighbour(t)}
	b.must(nettest.AddAddresses("192.0.2.11/24"))
	b.must(b.neighbour.Do(func() error { return nettest.AddAddresses("192.0.2.1/24") }))
	cfg := embed.NewConfig()
	cfg.Dir, cfg.UnsafeNoFsync, cfg.ZapLoggerBuilder = t.TempDir(), true, embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:2379"}}
	server, err := embed.StartEtcd(cfg)
	b.must(err)
	t.Cleanup(server.Close)
	<-server.Server.ReadyNotify()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}, Logger: zap.NewNop()})
	b.must(err)
	t.Cleanup(func() { _ = client.Close() })
	b.rival = ledger{client: func() (*clientv3.Client, error) { return client, nil }, address: address, own: claim{Version: claimVersion, Node: "cp2"}}
	return b
}

// boot starts machined, with a healthy apiserver.
func (b *bench) boot() {
	settings, setSettings := graphtest.Source(resources.Settings)
	balancer, setBalancer := graphtest.Source(resources.Balancer)
	b.graph, b.crash = graphtest.Run(b.t, settings, balancer, controller("boot", func() (*clientv3.Client, error) {
		if b.cutOff.Load() {
			return nil, errors.New("cut off")
		}
		return b.rival.client()
	}, func(string) (*clientv3.Client, error) { return nil, errors.New("its member is down") }))
	b.configure = func(vip netip.Addr) {
		setSettings(func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{
				Header: document.Header{Node: "cp1"}, Network: config.Network{VIP: vip}, Spec: config.Node{Roles: config.AllRoles()},
			})
		})
	}
	b.healthy = func(apiServers ...string) {
		setBalancer(func(tx *graph.Tx) {
			resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: apiServers})
		})
	}
	b.configure(address)
	b.healthy("cp1", "cp2")
}

func (b *bench) onLink() bool {
	addrs, err := net.InterfaceAddrs()
	b.must(err)
	return slices.ContainsFunc(addrs, func(a net.Addr) bool { return a.String() == address.String()+"/32" })
}

// await waits until the link, the status and etcd agree on the holder.
func (b *bench) await(when, holder string) {
	b.t.Helper()
	graphtest.Await(b.t, b.graph, "the holder to be "+holder+" "+when, func() bool {
		held, _, err := b.rival.read(b.t.Context())
		status, _ := resources.VIP.Get(b.graph)
		own := holder == "cp1"
		return err == nil && held.Node == holder && status.Holder == holder && b.onLink() == own && (status.Link == "eth0") == own
	})
}

func TestHoldsOnlyWhileFit(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.boot()
	b.await("at first", "cp1")
	b.healthy("cp2")
	b.await("without an apiserver", "")
	b.healthy("cp1")
	b.await("with one", "cp1")
	b.configure(netip.Addr{})
	b.await("without the setting", "")
	b.configure(address)
	b.await("with it", "cp1")

	b.crash()
	if !b.onLink() {
		t.Error("the address went with machined")
	}
	b.boot()
	b.await("after a restart", "cp1")

	b.must(b.graph.Teardown(t.Context()))
	if held, _, err := b.rival.read(t.Context()); held.Node != "" || b.onLink() || err != nil {
		t.Errorf("after the shutdown: claim %+v, on the link %t, %v", held, b.onLink(), err)
	}
}

func TestCutOffAndSucceeded(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.boot()
	b.await("at first", "cp1")
	b.cutOff.Store(true)
	graphtest.Await(t, b.graph, "the holder to let go", func() bool { return !b.onLink() })

	_, revision, err := b.rival.read(t.Context())
	b.must(err)
	written := time.Now()
	if won, err := b.rival.take(t.Context(), revision); !won {
		t.Fatalf("cp2 did not get the claim: %v", err)
	}
	b.cutOff.Store(false)
	b.await("after the partition", "cp2")
	b.await("once cp2 is silent", "cp1")
	if took := time.Since(written); took < term || took > 10*time.Second {
		t.Errorf("cp1 took over %s after cp2's last word", took)
	}
}

func TestReadsItsOwnMemberWhileTheBalancerHangs(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	_, err := b.rival.take(t.Context(), 0)
	b.must(err)
	dead, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:1"}, Logger: zap.NewNop()})
	b.must(err)
	defer func() { _ = dead.Close() }()
	l := ledger{client: func() (*clientv3.Client, error) { return dead, nil }, nearby: b.rival.client, address: address}
	if held, _, err := l.read(t.Context()); held.Node != "cp2" {
		t.Errorf("got the claim %+v, and %v", held, err)
	}
}

func TestLeavesAForeignMachineItsAddress(t *testing.T) {
	if !nettest.InNamespace(t) {
		return
	}
	b := newBench(t)
	b.must(b.neighbour.Do(func() error { return nettest.AddAddresses("192.0.2.10/32") }))
	b.boot()
	graphtest.Await(t, b.graph, "a fault", func() bool {
		if b.onLink() {
			t.Fatal("the node took the address")
		}
		return slices.ContainsFunc(b.graph.Waiting(), func(w graph.Wait) bool { return w.Fault })
	})
	b.must(b.neighbour.Do(func() error { return nettest.RemoveAddresses("192.0.2.10/32") }))
	b.await("once it is free", "cp1")
}
