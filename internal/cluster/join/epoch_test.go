package join

import (
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestOnlyAHigherEpochEndsAMember(t *testing.T) {
	epoch := func(n uint64) resources.ClusterIdentity { return resources.ClusterIdentity{ID: "c1", Epoch: n} }
	voter := state{Cluster: epoch(2), Admitted: 3, Refusal: &resources.Refusal{}, Seat: &etcd.Seat{Folder: "voter", Voted: true}}
	for _, heard := range []resources.ClusterIdentity{epoch(1), epoch(2), {Epoch: 9}} {
		if got := voter.follow(heard); !reflect.DeepEqual(got, voter) {
			t.Errorf("hearing of %v gives %+v", heard, got)
		}
	}
	want := state{Cluster: epoch(3), Former: &Data{Cluster: epoch(2), Seat: *voter.Seat}}
	got := voter.follow(epoch(3))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("a restore gives %+v", got)
	}
	// A learner's part of the data must not hide the whole of it from the next restore.
	got.Seat, want.Cluster = &etcd.Seat{Folder: "learner"}, epoch(4)
	if got = got.follow(epoch(4)); !reflect.DeepEqual(got, want) {
		t.Errorf("a second restore gives %+v", got)
	}
}

func TestANewNodeAsksNoServerOfAnEpochThatHasEnded(t *testing.T) {
	survey := map[string]directory.Sighting{
		"a": {Cluster: resources.ClusterIdentity{ID: "c1", Epoch: 1}, Serving: true},
		"b": {Cluster: resources.ClusterIdentity{ID: "c1", Epoch: 2}},
	}
	if got := new(joiner).chooseServer("w1", survey); got != "" {
		t.Errorf("it asks %s", got)
	}
}
