package machined

import (
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/inspect"
)

func wireInspect(n parts) []graph.Controller {
	n.machine.Others.Inspect = inspect.NewServer(n.graph)
	return nil
}
