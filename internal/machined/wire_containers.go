package machined

import (
	"slices"

	"github.com/keelson-os/keelson/internal/machined/containers"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/logs/forward"
)

func wireContainers(n parts) []graph.Controller {
	logs.Node.Failures = n.machine.Upgrade
	server := containers.New(n.graph, n.platform)
	n.machine.Others.Containers = server
	return slices.Concat(forward.Controllers(), server.Controllers())
}
