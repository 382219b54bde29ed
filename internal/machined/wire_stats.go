package machined

import (
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/metrics"
	"github.com/keelson-os/keelson/internal/machined/stats"
)

func wireStats(n parts) []graph.Controller {
	server := &stats.Server{Graph: n.graph, Etcd: n.etcd, Kernel: stats.Kernel{Root: "/", Hardware: n.platform.Hardware}}
	n.machine.Others.Stats = server
	return metrics.Controllers(metrics.Node{
		Graph: n.graph, Status: n.machine.Status, Volumes: server.Volumes, Etcd: server.Cluster,
		Backups: n.machine.Recovery.Standing, Tunnels: n.tunnel.Accepted,
	})
}
