package api

import (
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/machined/config"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

func TestStatusAsksForAGenerationThatTheClusterTakes(t *testing.T) {
	source, write := graphtest.Source(join.Recorded)
	source.Outputs = append(source.Outputs, resources.Refused)
	g, _ := graphtest.Run(t, source)
	m := &Machine{Graph: g, Config: config.NewStore(nil)}
	for name, c := range map[string]struct{ own, recorded, refused, want uint64 }{
		"in step":           {own: 5, recorded: 5},
		"not yet admitted":  {own: 6, recorded: 5},
		"claimed anew":      {own: 1, recorded: 5, want: 6},
		"replaced as well":  {own: 1, recorded: 5, refused: 9, want: 9},
		"past that refusal": {own: 9, recorded: 5, refused: 9},
	} {
		write(func(tx *graph.Tx) {
			join.Recorded.Set(tx, c.recorded)
			resources.Refused.Set(tx, resources.Refusal{Generation: c.refused})
		})
		reply := &machinev1.StatusResponse{Generation: c.own}
		if m.reportAdmission(reply); reply.GetAdmissionGeneration() != c.want {
			t.Errorf("%s: it asks for generation %d, want %d", name, reply.GetAdmissionGeneration(), c.want)
		}
	}
}
