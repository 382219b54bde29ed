package join

import (
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestRivalClusters(t *testing.T) {
	for name, c := range map[string]struct {
		own     string
		servers map[string]string
		waits   bool
		asks    string
	}{
		"a new node, one cluster":      {"", map[string]string{"a": "", "b": "x", "c": "x"}, false, "b"},
		"a new node, two clusters":     {"", map[string]string{"a": "y", "b": "x", "c": "x"}, true, ""},
		"a member ignores a rival":     {"x", map[string]string{"a": "y", "b": "x"}, false, "b"},
		"its own servers may be back":  {"x", map[string]string{"a": "y", "b": ""}, false, ""},
		"its only server founded anew": {"x", map[string]string{"a": "y"}, true, ""},
	} {
		survey := map[string]directory.Sighting{}
		for server, id := range c.servers {
			survey[server] = directory.Sighting{Cluster: resources.ClusterIdentity{ID: id}, Serving: id != ""}
		}
		j := &joiner{state: state{Cluster: resources.ClusterIdentity{ID: c.own}}}
		if err := j.checkRivals(survey); (err != nil) != c.waits {
			t.Errorf("%s: got %v", name, err)
		} else if got := j.chooseServer("w1", survey); !c.waits && got != c.asks {
			t.Errorf("%s: it asks %q, want %q", name, got, c.asks)
		}
	}
}
