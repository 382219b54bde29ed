package machined

import (
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/stats"
)

func wireStats(n parts) []graph.Controller {
	n.machine.Others.Stats = &stats.Server{}
	return nil
}
