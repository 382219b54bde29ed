package registry

import (
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestANewcomerOlderThanEveryServerIsHeldBack(t *testing.T) {
	server := func(release string) resources.Record {
		return resources.Record{Roles: config.AllRoles(), Release: release}
	}
	ignored := records{
		"new":  server("v0.1.0"),
		"w1":   {Roles: config.Roles{config.RoleWorker}, Release: "v0.1.0"},
		"gone": {Roles: config.AllRoles(), Removed: true},
		"held": {Roles: config.AllRoles(), Release: "v0.1.0", Outdated: true},
	}
	for name, c := range map[string]struct {
		servers     records
		runs, needs string
	}{
		"the founder":           {records{}, "v1.0.0", ""},
		"older than all":        {records{"a": server("v1.10.0"), "b": server("v1.9.0")}, "v1.2.0", "v1.9.0"},
		"during a rollout":      {records{"a": server("v1.10.0"), "b": server("v1.9.0")}, "v1.9.0", ""},
		"newer":                 {records{"a": server("v1.0.0")}, "v1.1.0", ""},
		"a candidate":           {records{"a": server("v1.0.0")}, "v1.0.0-rc.1", "v1.0.0"},
		"a server never said":   {records{"a": server("v1.1.0"), "b": server("")}, "v1.0.0", ""},
		"the node does not say": {records{"a": server("v1.1.0")}, "nonsense", ""},
	} {
		for other, record := range ignored {
			c.servers[other] = record
		}
		record, refusal := HoldBack(resources.Record{Release: Release(c.runs), Outdated: true}, Floor(c.servers, "new"))
		if held := c.needs != ""; record.Outdated != held || (refusal != nil) != held || held && refusal.NeedsVersion != c.needs {
			t.Errorf("%s: got %+v and %+v, want it to need %q", name, record, refusal, c.needs)
		}
	}
}
