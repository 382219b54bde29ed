package machined

import (
	"github.com/keelson-os/keelson/internal/machined/containers"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

func wireContainers(n parts) []graph.Controller {
	n.machine.Others.Containers = &containers.Server{}
	return nil
}
