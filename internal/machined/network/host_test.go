package network

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

type hostInputs struct {
	configured, offered []netip.Addr
	servers             []resources.Server
	records             map[string]resources.Record
	links               config.Links
}

// runHost is one run of machined. STATE and the files share dir.
func runHost(t *testing.T, dir string, in hostInputs) (status resources.HostStatus) {
	h := &host{
		dir:         filepath.Join(dir, "etc"),
		seed:        func(string) ([]byte, error) { return []byte("192.0.2.3\n"), nil },
		setHostname: func([]byte) error { return nil },
	}
	c := h.controller()
	g, stop := graphtest.Run(t, c, graph.Controller{Name: "inputs", Outputs: c.Inputs, Reconcile: func(_ context.Context, tx *graph.Tx) error {
		resources.Settings.Set(tx, document.Settings{Header: document.Header{Node: "cp1"}, Spec: config.Node{Nameservers: in.configured, Links: in.links}})
		resources.Volume.SetID(tx, layout.PartitionState, resources.VolumeStatus{Path: dir})
		resources.Modules.Set(tx, struct{}{})
		leases.Set(tx, map[string]leaseConfig{"eth0": {Nameservers: in.offered}, "eth1": {Nameservers: in.offered}})
		resources.Addresses.Set(tx, resources.AddressSet{Node: []netip.Addr{ip("192.0.2.11")}})
		resources.Records.Set(tx, in.records)
		if in.servers != nil {
			resources.Servers.Set(tx, in.servers)
		}
		return nil
	}})
	defer stop()
	graphtest.Await(t, g, "the host", g.Settled)
	status, _ = resources.Host.Get(g)
	return status
}

func TestHostFiles(t *testing.T) {
	dir := t.TempDir()
	expect := func(name, want string) {
		t.Helper()
		if got, _ := os.ReadFile(filepath.Join(dir, "etc", name)); string(got) != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
	first := runHost(t, dir, hostInputs{})
	expect("hostname", "cp1\n")
	expect("resolv.conf", "nameserver 192.0.2.3\n")
	expect("hosts", localHosts+"192.0.2.11\tcp1\n")

	offered := []netip.Addr{ip("192.0.2.2")}
	runHost(t, dir, hostInputs{offered: offered, servers: []resources.Server{
		{Name: "cp1", Address: ip("192.0.2.99")}, {Name: "cp2", Address: ip("192.0.2.12")}, {Name: "cp3"},
	}})
	expect("resolv.conf", "nameserver 192.0.2.2\n")

	runHost(t, dir, hostInputs{offered: offered, links: config.Links{"lan": {Nameservers: []netip.Addr{ip("192.0.2.4")}, Search: []string{"example.com"}}}})
	expect("resolv.conf", "nameserver 192.0.2.4\nsearch example.com\n")

	// etcd keeps its peers' names while the list of servers has yet to come back.
	last := runHost(t, dir, hostInputs{offered: offered, configured: []netip.Addr{ip("192.0.2.1")}})
	expect("hosts", localHosts+"192.0.2.11\tcp1\n"+serversMark+"192.0.2.12\tcp2\n")
	expect("resolv.conf", "nameserver 192.0.2.1\n")
	expect("machine-id", first.MachineID+"\n")
	if len(first.MachineID) != 32 || last.MachineID != first.MachineID {
		t.Errorf("machine IDs %q and %q", first.MachineID, last.MachineID)
	}
}

func TestServersResolveWorkers(t *testing.T) {
	dir, worker, at := t.TempDir(), config.Roles{config.RoleWorker}, []netip.Addr{ip("192.0.2.21"), ip("2001:db8::21")}
	runHost(t, dir, hostInputs{
		servers: []resources.Server{{Name: "cp2", Address: ip("192.0.2.12")}},
		records: map[string]resources.Record{
			"cp2":     {Roles: config.Roles{config.RoleControlPlane}, Addresses: at},
			"w1":      {Roles: worker, Addresses: at},
			"removed": {Roles: worker, Addresses: at, Removed: true},
			"unknown": {Roles: worker},
		},
	})
	want := localHosts + "192.0.2.11\tcp1\n" + serversMark + "192.0.2.12\tcp2\n192.0.2.21\tw1\n"
	if got, _ := os.ReadFile(filepath.Join(dir, "etc", "hosts")); string(got) != want {
		t.Errorf("hosts = %q, want %q", got, want)
	}
}
