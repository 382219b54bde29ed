package machined

import (
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func wireAccess(n parts) []graph.Controller {
	n.machine.Others.Audit = &audit.Log{Dir: func() string {
		state, _ := resources.Volume.GetID(n.graph, layout.PartitionState)
		return state.Path
	}}
	return nil
}
