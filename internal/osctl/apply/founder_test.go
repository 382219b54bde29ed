package apply

import (
	"flag"
	"log"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and so can choose another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

var threeAndWorker = map[string]config.Node{
	"a-worker": {Roles: config.Roles{config.RoleWorker}},
	"cp1":      {Roles: config.AllRoles()},
	"cp2":      {Roles: config.AllRoles()},
	"cp3":      {Roles: config.AllRoles()},
}

func TestChooseFounder(t *testing.T) {
	blank, member := memory{blank: true}, memory{clusterID: "c"}
	for _, test := range []struct {
		name          string
		reached       map[string]memory
		want, refusal string
	}{
		{"all blank", map[string]memory{"a-worker": blank, "cp1": blank, "cp2": blank, "cp3": blank}, "cp1", ""},
		{"the order of booting does not matter", map[string]memory{"cp3": blank}, "cp1", ""},
		{"an earlier choice stands", map[string]memory{"cp1": blank, "cp3": {founder: "cp2"}}, "cp2", ""},
		{"an earlier choice has left the file", map[string]memory{"cp3": {founder: "cp0"}}, "cp1", ""},
		{"the founder was wiped", map[string]memory{"cp1": blank, "cp2": member}, "", ""},
		{"the data may be on a silent node", map[string]memory{"a-worker": member, "cp1": blank, "cp2": blank}, "", ""},
		{"the data is gone", map[string]memory{"a-worker": member, "cp1": blank, "cp2": blank, "cp3": blank}, "", "reset --force -n a-worker"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, err := chooseFounder(threeAndWorker, test.reached)
			if got != test.want || (err != nil) != (test.refusal != "") || (err != nil && !strings.Contains(err.Error(), test.refusal)) {
				t.Errorf("got %q, %v; want %q, %q", got, err, test.want, test.refusal)
			}
		})
	}
}

func TestThereIsAFounderOnlyIfNobodyRemembersACluster(t *testing.T) {
	name := rapid.SampledFrom([]string{"a-worker", "cp1", "cp2", "cp3"})
	recollection := rapid.SampledFrom([]memory{{blank: true}, {}, {founder: "cp2"}, {founder: "a-worker"}, {clusterID: "c"}, {clusterID: "c", founder: "cp1"}})
	rapid.Check(t, func(t *rapid.T) {
		reached := rapid.MapOfN(name, recollection, 0, 4).Draw(t, "reached")
		remembered := false
		for _, m := range reached {
			remembered = remembered || m.clusterID != ""
		}
		founder, err := chooseFounder(threeAndWorker, reached)
		if remembered != (founder == "") || (founder != "" && (err != nil || !threeAndWorker[founder].Roles.Has(config.RoleEtcd))) {
			t.Fatalf("got %q, %v", founder, err)
		}
	})
}
