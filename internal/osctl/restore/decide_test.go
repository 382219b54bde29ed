package restore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

type replies = map[string]*recoveryv1.DataResponse

func TestNoUsableMemberIsAheadOfTheSurvivor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, usable := replies{}, replies{}
		for i := range rapid.IntRange(0, 5).Draw(t, "nodes") {
			d := &recoveryv1.DataResponse{
				ClusterId: rapid.SampledFrom([]string{"c1", "c1", ""}).Draw(t, "cluster"), Damage: rapid.SampledFrom([]string{"", "", "torn"}).Draw(t, "damage"),
				Epoch: rapid.Uint64Range(1, 3).Draw(t, "epoch"), Revision: rapid.Int64Range(0, 5).Draw(t, "revision"),
			}
			if data[fmt.Sprint("n", i)] = d; d.ClusterId != "" && d.Damage == "" {
				usable[fmt.Sprint("n", i)] = d
			}
		}
		name, err := chooseSurvivor(data)
		if (err != nil) != (len(usable) == 0) || (err == nil && usable[name] == nil) {
			t.Fatalf("chose %q, %v", name, err)
		}
		for other, d := range usable {
			if best := data[name]; d.Epoch > best.Epoch || (d.Epoch == best.Epoch && d.Revision > best.Revision) {
				t.Fatalf("%s is ahead of %s", other, name)
			}
		}
	})
}

func TestNoSurvivorIsChosenAmongTwoClusters(t *testing.T) {
	if _, err := chooseSurvivor(replies{"a": {ClusterId: "c1"}, "b": {ClusterId: "c2"}}); err == nil || !strings.Contains(err.Error(), "2 different clusters") {
		t.Errorf("got %v", err)
	}
}

func at(epoch uint64) apply.Sightings { return apply.Sightings{{Trust: document.Trust{Epoch: epoch}}} }

func TestOnlyAQuorumOfTheLatestEpochCounts(t *testing.T) {
	for name, test := range map[string]struct {
		data  replies
		epoch uint64
		want  bool
	}{
		"none":                  {replies{"a": {Epoch: 1}}, 1, false},
		"a healthy cluster":     {replies{"a": {Epoch: 1, Quorum: true}}, 1, true},
		"a restore has begun":   {replies{"a": {Epoch: 1, Quorum: true}}, 2, false},
		"a restore was seeded":  {replies{"a": {Epoch: 1}, "b": {Epoch: 2, Quorum: true}}, 2, true},
		"old members came back": {replies{"a": {Epoch: 1, Quorum: true}, "b": {Epoch: 2}}, 1, false},
	} {
		if got := hasQuorum(test.data, at(test.epoch)); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestTheEpochRisesWhateverTheClockSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now, data, held := rapid.Int64Range(-50, 50).Draw(t, "now"), rapid.Uint64Range(1, 50).Draw(t, "data"), rapid.Uint64Range(0, 50).Draw(t, "held")
		if got := nextEpoch(time.Unix(now, 0), data, at(held)); got <= data || got <= held || int64(got) < now || got > 51 {
			t.Fatalf("got %d", got)
		}
	})
}
