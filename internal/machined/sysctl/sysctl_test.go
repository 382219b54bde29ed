package sysctl

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	forward   = "net/ipv4/ip_forward"
	backlog   = "net/core/somaxconn"
	conntrack = "net/netfilter/nf_conntrack_max"
	mapCount  = "vm/max_map_count"
	inotify   = "fs/inotify/max_user_instances"
)

func fakeKernel(t *testing.T) string {
	root := t.TempDir()
	for _, key := range []string{forward, backlog, conntrack, mapCount, inotify} {
		path := filepath.Join(root, key)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("7\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// apply runs a new machined with the sysctls, and checks the kernel afterwards.
func apply(t *testing.T, root string, hardware bool, sysctls, want map[string]string) []graph.Wait {
	t.Helper()
	modules, doModules := graphtest.Source(resources.Modules)
	settings, doSettings := graphtest.Source(resources.Settings)
	k := &kernel{root: root, recordFile: filepath.Join(root, "record"), hardware: hardware}
	g, stop := graphtest.Run(t, modules, settings, k.controller())
	defer stop()
	doModules(func(tx *graph.Tx) { resources.Modules.Set(tx, struct{}{}) })
	doSettings(func(tx *graph.Tx) { resources.Settings.Set(tx, document.Settings{Spec: config.Node{Sysctls: sysctls}}) })
	graphtest.Await(t, g, "a pass", g.Settled)
	if _, ok := resources.Sysctls.Get(g); !ok {
		t.Error("no sysctls are published")
	}
	for key, value := range want {
		if got, _ := os.ReadFile(filepath.Join(root, key)); string(got) != value+"\n" {
			t.Errorf("%s = %q, want %s", key, got, value)
		}
	}
	return g.Waiting()
}

func TestRemovedKeyIsRestoredByALaterMachined(t *testing.T) {
	root := fakeKernel(t)
	apply(t, root, true, map[string]string{"vm.max_map_count": "9", forward: "0"}, map[string]string{mapCount: "9", forward: "0", inotify: "8192"})
	apply(t, root, true, map[string]string{"vm.max_map_count": "10"}, map[string]string{mapCount: "10", forward: "1"})
	if waits := apply(t, root, true, nil, map[string]string{mapCount: "7", forward: "1"}); len(waits) > 0 {
		t.Error(waits)
	}
}

func TestNamespaceLeavesTheHostAlone(t *testing.T) {
	sysctls := map[string]string{"vm.max_map_count": "9", "net.netfilter.nf_conntrack_max": "9", "net.core.somaxconn": "9"}
	want := map[string]string{mapCount: "7", conntrack: "7", inotify: "7", backlog: "9", forward: "1"}
	if waits := apply(t, fakeKernel(t), false, sysctls, want); len(waits) > 0 {
		t.Error(waits)
	}
}

func TestBadKeysAreFaultsAndHoldNothingUp(t *testing.T) {
	root := fakeKernel(t)
	for _, key := range []string{"vm.no_such", "vm", "net/../vm/max_map_count"} {
		waits := apply(t, root, true, map[string]string{key: "1", "net.core.somaxconn": "9"}, map[string]string{backlog: "9", mapCount: "7"})
		if len(waits) != 1 || !waits[0].Fault || !strings.Contains(waits[0].Reason, "unknown sysctl "+key) {
			t.Errorf("%s: %+v", key, waits)
		}
	}
}

func TestAKeyIsNotBlamedBeforeItsModuleIsLoaded(t *testing.T) {
	root := t.TempDir()
	drivers, doDrivers := graphtest.Source(resources.Modules)
	modules, doModules := graphtest.Source(resources.KernelModules)
	settings, doSettings := graphtest.Source(resources.Settings)
	g, _ := graphtest.Run(t, drivers, modules, settings, (&kernel{root: root, recordFile: filepath.Join(root, "record"), hardware: true}).controller())
	n := config.Node{Sysctls: map[string]string{"net.sctp.rto_min": "1"}, KernelModules: map[string]config.KernelModule{"sctp": {}}}
	doDrivers(func(tx *graph.Tx) { resources.Modules.Set(tx, struct{}{}) })
	doSettings(func(tx *graph.Tx) {
		resources.Settings.Set(tx, document.Settings{Header: document.Header{Generation: 2}, Spec: n})
	})
	for generation := range uint64(3) {
		doModules(func(tx *graph.Tx) { resources.KernelModules.Set(tx, resources.ModuleSet{Generation: generation}) })
		graphtest.Await(t, g, "a pass", g.Settled)
		if waits := g.Waiting(); len(waits) != 1 || waits[0].Fault != (generation == 2) {
			t.Errorf("with the modules of generation %d, the node waits for %+v", generation, waits)
		}
	}
}

func TestPathOf(t *testing.T) {
	for _, key := range []string{"net.ipv4.conf.flannel/1.rp_filter", "net/ipv4/conf/flannel.1/rp_filter"} {
		if path, ok := pathOf(key); !ok || path != "net/ipv4/conf/flannel.1/rp_filter" {
			t.Errorf("pathOf(%s) = %s, %t", key, path, ok)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		key := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"net", "vm", ".", "/", "..", "//"})).Draw(t, "key"), "")
		if path, ok := pathOf(key); ok && private(path) && !strings.HasPrefix(filepath.Join("/sys", path), "/sys/net/") {
			t.Fatalf("%q leads to %q", key, path)
		}
	})
}
