package firewall

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var ip = netip.MustParseAddr

func TestGuardedPorts(t *testing.T) {
	worker := config.Roles{config.RoleWorker}
	for name, c := range map[string]struct {
		roles       config.Roles
		cni         config.CNI
		kubeletPort int
		want        string
	}{
		"all roles":     {config.AllRoles(), config.CNIVXLAN, 0, "[2379 2380 10250] [8472] [10.42.0.0/16] false"},
		"only etcd":     {config.Roles{config.RoleEtcd}, config.CNIVXLAN, 0, "[2379 2380] [] [] false"},
		"control plane": {config.Roles{config.RoleControlPlane}, config.CNIVXLAN, 0, "[10250] [8472] [10.42.0.0/16] false"},
		"moved kubelet": {worker, config.CNIHostGW, 20250, "[20250] [] [10.42.0.0/16] false"},
		"wireguard":     {worker, config.CNIWireGuard, 0, "[10250] [] [10.42.0.0/16] false"},
		"own network":   {worker, config.CNINone, 0, "[10250] [] [10.42.0.0/16] true"},
	} {
		v := view{settings: document.Settings{Network: config.DefaultNetwork(), Spec: config.Node{Roles: c.roles}}, kubeletPort: c.kubeletPort}
		v.settings.Network.CNI = c.cni
		if r := v.rules(); fmt.Sprint(r.TCP, r.UDP, r.Pods, len(r.PodLinks) > 0) != c.want {
			t.Errorf("%s: got %+v, want %s", name, r, c.want)
		}
	}
}

func TestMembers(t *testing.T) {
	one := []netip.Addr{ip("192.0.2.1")}
	configured := document.Settings{Servers: []document.Server{{Name: "a", Address: "192.0.2.1"}, {Name: "b", Address: "b.example"}}}
	removed := map[string]resources.Record{"a": {Addresses: one, Removed: true}}
	for name, c := range map[string]struct {
		view view
		want string
	}{
		"before founding":        {view{settings: configured}, "[192.0.2.1]"},
		"a server by name":       {view{settings: configured, servers: []resources.Server{{Address: ip("2001:db8::2")}}}, "[192.0.2.1 2001:db8::2]"},
		"moved, with no quorum":  {view{settings: configured, callers: map[string][]netip.Addr{"a": {ip("192.0.2.9")}}}, "[192.0.2.1 192.0.2.9]"},
		"admitted":               {view{records: map[string]resources.Record{"a": {Addresses: one}}}, "[192.0.2.1]"},
		"removed":                {view{records: removed}, "[]"},
		"removed, and back":      {view{settings: configured, records: removed}, "[192.0.2.1]"},
		"one in three spellings": {view{nodes: []netip.Addr{ip("::ffff:192.0.2.1"), {}}, inherited: one, settings: configured}, "[192.0.2.1]"},
	} {
		if got := fmt.Sprint(c.view.members()); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWhichCallersCount(t *testing.T) {
	records := map[string]resources.Record{"gone": {Removed: true}, "going": {Removed: true}}
	seats := map[string]etcd.Listed{"going": {}}
	for name, c := range map[string]struct {
		node, theirs, ours, from, announced string
		after                               time.Duration
		want                                string
	}{
		"a member":             {"a", "x", "x", "192.0.2.1", "192.0.2.1", 0, "[192.0.2.1]"},
		"yet to join":          {"a", "", "x", "192.0.2.1", "", 0, "[192.0.2.1]"},
		"ahead of this node":   {"a", "x", "", "192.0.2.1", "", 0, "[192.0.2.1]"},
		"behind NAT":           {"a", "x", "x", "::ffff:192.0.2.1", "10.0.0.2", 0, "[10.0.0.2 192.0.2.1]"},
		"this node":            {"a", "x", "x", "127.0.0.1", "0.0.0.0", 0, "[]"},
		"another cluster's":    {"a", "y", "x", "192.0.2.1", "", 0, "[]"},
		"removed":              {"gone", "x", "x", "192.0.2.1", "", 0, "[]"},
		"removed, and a voter": {"going", "x", "x", "192.0.2.1", "", 0, "[192.0.2.1]"},
		"long silent":          {"a", "x", "x", "192.0.2.1", "", memory + time.Second, "[]"},
	} {
		var callers Callers
		callers.Note(peer.Caller{Name: c.node, Cluster: resources.ClusterIdentity{ID: c.theirs}, Address: ip(c.from)}, c.announced)
		if got := fmt.Sprint(callers.members(time.Now().Add(c.after), c.ours, records, seats)[c.node]); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestACallerKeepsOnlyItsLatestAddresses(t *testing.T) {
	var callers Callers
	from := ip("192.0.2.0")
	for range 100 {
		from = from.Next()
		callers.Note(peer.Caller{Name: "a", Address: from}, "")
	}
	if got := callers.members(time.Now(), "", nil, nil)["a"]; len(got) != addressesPerNode || got[len(got)-1] != from {
		t.Errorf("got %v", got)
	}
}
