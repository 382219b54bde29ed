package lifecycle

import (
	"errors"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestChooseServer(t *testing.T) {
	self := server{name: "cp1", controlPlane: true, cluster: "one", ready: true}
	unready := server{name: "cp2", controlPlane: true, cluster: "one"}
	ready := server{name: "cp3", controlPlane: true, cluster: "one", ready: true}
	etcd := server{name: "etcd1", cluster: "one", ready: true}
	dead, blank := server{name: "cp4", controlPlane: true, err: errors.New("no answer")}, server{name: "cp5", controlPlane: true}
	for name, test := range map[string]struct {
		servers []server
		want    string
		fails   bool
	}{
		"a ready control plane":     {servers: []server{self, unready, ready, etcd}, want: "cp3"},
		"any other control plane":   {servers: []server{self, unready, etcd}, want: "cp2"},
		"the only control plane":    {servers: []server{etcd, self, blank}, want: "cp1"},
		"etcd as the last resort":   {servers: []server{dead, etcd}, want: "etcd1"},
		"no cluster yet":            {servers: []server{blank}},
		"two clusters":              {servers: []server{ready, {name: "cp6", cluster: "two"}}, fails: true},
		"silence proves no absence": {servers: []server{dead, blank}, fails: true},
	} {
		if got, err := chooseServer("cp1", test.servers); got != test.want || (err != nil) != test.fails {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDependentsFirst(t *testing.T) {
	nodes := map[string]config.Node{
		"etcd": {Roles: config.Roles{config.RoleEtcd}},
		"all":  {Roles: config.AllRoles()},
		"cp":   {Roles: config.Roles{config.RoleControlPlane}},
		"w":    {Roles: config.Roles{config.RoleWorker}},
	}
	if got := dependentsFirst([]string{"etcd", "all", "w", "cp"}, nodes); !slices.Equal(got, []string{"w", "cp", "all", "etcd"}) {
		t.Errorf("got %q", got)
	}
}
