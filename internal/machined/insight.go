package machined

import (
	"slices"

	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/api"
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/containers"
	"github.com/keelson-os/keelson/internal/machined/examine"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/inspect"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/logs/forward"
	"github.com/keelson-os/keelson/internal/machined/metrics"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/stats"
)

// addInsight gives machine the services through which people look into the node, and returns their controllers.
func addInsight(machine *api.Machine, tunnels *tunnel.Tunnel) []graph.Controller {
	g, p := machine.Graph, machine.Platform
	logs.Node.Failures = machine.Upgrade
	sessions := containers.New(g, p)
	figures := &stats.Server{Graph: g, Etcd: machine.Cluster.Etcd, Kernel: stats.Kernel{Root: "/", Hardware: p.Hardware}}
	machine.Others = api.Others{
		Audit: &audit.Log{Dir: func() string {
			state, _ := resources.Volume.GetID(g, layout.PartitionState)
			return state.Path
		}},
		Containers: sessions,
		Doctor:     &examine.Server{Graph: g},
		Inspect:    inspect.NewServer(g),
		Stats:      figures,
	}
	return slices.Concat(forward.Controllers(), sessions.Controllers(), metrics.Controllers(metrics.Node{
		Graph: g, Status: machine.Status, Volumes: figures.Volumes, Etcd: figures.Cluster,
		Backups: machine.Recovery.Standing, Tunnels: tunnels.Accepted,
	}))
}
