package machined

import (
	"github.com/keelson-os/keelson/internal/machined/examine"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

func wireDoctor(n parts) []graph.Controller {
	n.machine.Others.Doctor = &examine.Server{Graph: n.graph}
	return nil
}
