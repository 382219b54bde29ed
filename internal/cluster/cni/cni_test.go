package cni

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var (
	v4 = netip.MustParsePrefix("10.42.0.0/16")
	v6 = netip.MustParsePrefix("fd42::/56")
)

type fixture struct {
	host
	t        *testing.T
	graph    *graph.Graph
	stop     func()
	write    func(func(*graph.Tx))
	removals atomic.Int32
	// apiservers are the healthy ones at the next start.
	apiservers []string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, apiservers: []string{"cp1"}}
	f.host = host{
		runDir: t.TempDir(), conflist: filepath.Join(t.TempDir(), "conflist"),
		removeFlannel: func(context.Context, config.CIDRs) error { f.removals.Add(1); return nil },
		removeProxy:   func(context.Context) error { f.removals.Add(1); return nil },
	}
	return f
}

// start is a start of machined, with all that the services need.
func (f *fixture) start(cni config.CNI, proxy bool) {
	var source graph.Controller
	source, f.write = graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Volume, resources.Addresses, resources.Credentials, resources.Service, resources.Balancer)
	f.graph, f.stop = graphtest.Run(f.t, append(f.controllers(), source)...)
	f.write(func(tx *graph.Tx) {
		resources.Volume.SetID(tx, layout.PartitionData, resources.VolumeStatus{})
		resources.Addresses.Set(tx, resources.AddressSet{Node: []netip.Addr{netip.MustParseAddr("192.0.2.1")}})
		resources.Credentials.SetID(tx, resources.Proxy, resources.CredentialFiles{})
		resources.Credentials.SetID(tx, resources.KubeletBootstrap, resources.CredentialFiles{})
		resources.Service.SetID(tx, resources.Kubelet, resources.Status{Healthy: true})
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: f.apiservers})
	})
	f.configure(cni, proxy)
}

func (f *fixture) configure(cni config.CNI, proxy bool) {
	f.write(func(tx *graph.Tx) {
		resources.Settings.Set(tx, document.Settings{
			Network: config.Network{PodCIDR: config.CIDRs{v4}, CNI: cni, KubeProxy: proxy},
			Spec:    config.Node{Roles: config.Roles{config.RoleWorker}},
		})
	})
}

func (f *fixture) plantConflist() {
	if err := os.WriteFile(f.conflist, nil, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) expect(when string, off, conflist bool, removals int32) {
	f.t.Helper()
	graphtest.Await(f.t, f.graph, "the controllers", f.graph.Settled)
	for _, name := range []string{resources.Flannel, resources.Proxy} {
		if spec, ok := resources.ServiceSpec.GetID(f.graph, name); !ok || spec.Off != off {
			f.t.Errorf("%s: %s has the spec %+v", when, name, spec)
		}
	}
	if _, err := os.Stat(f.conflist); (err == nil) != conflist || f.removals.Load() != removals {
		f.t.Errorf("%s: conflist %v, %d removals", when, err, f.removals.Load())
	}
}

func TestTracesGoOnceTheServicesHave(t *testing.T) {
	f := newFixture(t)
	f.plantConflist()
	f.start(config.CNIVXLAN, true)
	f.expect("after a boot", false, false, 0)

	f.plantConflist()
	f.stop()
	f.start(config.CNIVXLAN, true)
	f.expect("after a restart of machined", false, true, 0)

	f.write(func(tx *graph.Tx) {
		resources.Service.SetID(tx, resources.Flannel, resources.Status{PID: 2})
		resources.Service.SetID(tx, resources.Proxy, resources.Status{PID: 3})
	})
	f.configure(config.CNINone, false)
	f.expect("while they still run", true, true, 0)

	f.stop()
	f.start(config.CNINone, false)
	f.expect("once they have exited", true, false, 2)
}

func TestFlannelFirstStartsWithAnAPIServer(t *testing.T) {
	f := newFixture(t)
	f.apiservers = nil
	f.start(config.CNIVXLAN, true)
	graphtest.Await(t, f.graph, "the controllers", f.graph.Settled)
	if spec, ok := resources.ServiceSpec.GetID(f.graph, resources.Flannel); ok {
		t.Errorf("with no apiserver, flannel has the spec %+v", spec)
	}
	f.write(func(tx *graph.Tx) {
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"cp1"}})
	})
	f.expect("with an apiserver", false, false, 0)

	f.stop()
	f.start(config.CNIVXLAN, true)
	f.expect("after a restart of machined, with the apiserver gone again", false, false, 0)
}

func TestUsersOwnNetworkIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.start(config.CNINone, false)
	f.expect("with nothing of ours", true, false, 0)
	if waits := f.graph.Waiting(); len(waits) > 0 {
		t.Errorf("waits for %+v", waits)
	}
}

func TestNetConf(t *testing.T) {
	for _, tc := range []struct {
		network config.Network
		want    string
	}{
		{config.Network{PodCIDR: config.CIDRs{v4}, CNI: config.CNIVXLAN},
			`{"EnableIPv4":true,"EnableIPv6":false,"EnableNFTables":true,"Network":"10.42.0.0/16","Backend":{"Type":"vxlan"}}`},
		{config.Network{PodCIDR: config.CIDRs{v6}, CNI: config.CNIHostGW},
			`{"EnableIPv4":false,"EnableIPv6":true,"EnableNFTables":true,"IPv6Network":"fd42::/56","Backend":{"Type":"host-gw"}}`},
		{config.Network{PodCIDR: config.CIDRs{v6, v4}, CNI: config.CNIWireGuard},
			`{"EnableIPv4":true,"EnableIPv6":true,"EnableNFTables":true,"Network":"10.42.0.0/16","IPv6Network":"fd42::/56","Backend":{"Type":"wireguard","PersistentKeepaliveInterval":25}}`},
	} {
		if got, err := json.Marshal(netConfFor(tc.network)); err != nil || string(got) != tc.want {
			t.Errorf("got %s, %v; want %s", got, err, tc.want)
		}
	}
}

func TestProxyWritesOnlySettingsThatAreItsOwn(t *testing.T) {
	const limit, established, closeWait = "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"
	all := []string{limit, established, closeWait, "--oom-score-adj=0"}
	for _, tc := range []struct {
		hardware bool
		sysctls  map[string]string
		want     []string
	}{
		{false, nil, all},
		{true, nil, nil},
		{true, map[string]string{"net.netfilter.nf_conntrack_max": "1000"}, []string{limit}},
	} {
		h := host{Platform: platform.Platform{Hardware: tc.hardware}}
		args := proxyOf(t, h, config.Node{Sysctls: tc.sysctls}).Args
		for _, flag := range all {
			if slices.Contains(args, flag) != slices.Contains(tc.want, flag) {
				t.Errorf("%+v: wrong about %s in %v", tc, flag, args)
			}
		}
	}
}
