package machined

import (
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

func wireAccess(n parts) []graph.Controller {
	n.machine.Others.Access = &audit.Server{}
	return nil
}
