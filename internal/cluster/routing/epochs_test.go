package routing

import (
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestARestoredClusterUsesOnlyServersThatKnowOfIt(t *testing.T) {
	first, restored := resources.ClusterIdentity{ID: "c1", Epoch: 1}, resources.ClusterIdentity{ID: "c1", Epoch: 7}
	var e epochs
	for _, step := range []struct {
		what       string
		says, ours resources.ClusterIdentity
		want       bool
	}{
		{what: "silent, with no restore", ours: first, want: true},
		{what: "silent, after one", ours: restored},
		{what: "back, in the old epoch", says: first, ours: restored},
		{what: "in the new one", says: restored, ours: restored, want: true},
		{what: "silent again", ours: restored, want: true},
	} {
		if e = e.with(map[string]directory.Sighting{"cp2": {Cluster: step.says}}); e.admits("cp2", step.ours) != step.want {
			t.Errorf("%s: it is admitted: %t", step.what, !step.want)
		}
	}
}
