package directory

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestMerge(t *testing.T) {
	settings := document.Settings{
		Header: document.Header{Node: "w1"}, Spec: config.Node{Roles: config.Roles{config.RoleWorker}},
		Servers: []document.Server{{Name: "a", Address: "192.0.2.1"}, {Name: "b", Address: "b.example.com"}},
	}
	saved := []resources.Server{{Name: "a", Address: netip.MustParseAddr("192.0.2.9")}, {Name: "c", Address: netip.MustParseAddr("192.0.2.3")}}
	for name, c := range map[string]struct {
		joined []*clusterv1.Server
		want   map[string][]string
	}{
		"after a reboot, the saved servers stand in": {
			nil, map[string][]string{"a": {"192.0.2.9", "192.0.2.1"}, "b": {"b.example.com"}, "c": {"192.0.2.3"}},
		},
		"the cluster's word adds and removes servers": {
			[]*clusterv1.Server{{Name: "a", Address: "192.0.2.1"}, {Name: "b", Removed: true}, {Name: "d", Address: "192.0.2.4"}},
			map[string][]string{"a": {"192.0.2.9", "192.0.2.1"}, "d": {"192.0.2.4"}},
		},
	} {
		got := map[string][]string{}
		for server, l := range merge(settings, saved, c.joined) {
			got[server] = l.addresses
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyTheRightMachineRanksAsAMember(t *testing.T) {
	ours := resources.ClusterIdentity{ID: "ours", Epoch: 1}
	for name, c := range map[string]struct {
		reply *clusterv1.DescribeResponse
		want  int
	}{
		"silent":          {nil, silent},
		"wiped":           {&clusterv1.DescribeResponse{Address: "192.0.2.1"}, stranger},
		"founded again":   {&clusterv1.DescribeResponse{ClusterId: "other", Epoch: 1}, stranger},
		"another epoch":   {&clusterv1.DescribeResponse{ClusterId: "ours", Epoch: 2}, stranger},
		"replaced":        {&clusterv1.DescribeResponse{ClusterId: "ours", Epoch: 1, Refused: true}, stranger},
		"another address": {&clusterv1.DescribeResponse{ClusterId: "ours", Epoch: 1, Address: "192.0.2.2"}, member},
		"its own address": {&clusterv1.DescribeResponse{ClusterId: "ours", Epoch: 1, Address: "192.0.2.1"}, memberAtOwnAddress},
	} {
		if got := (finding{address: netip.MustParseAddr("192.0.2.1"), reply: c.reply}).rank(ours); got != c.want {
			t.Errorf("%s: rank %d, want %d", name, got, c.want)
		}
	}
}
