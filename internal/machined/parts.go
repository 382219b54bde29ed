package machined

import (
	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/routing"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/machined/api"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
)

// parts are what the subjects share.
type parts struct {
	graph     *graph.Graph
	platform  platform.Platform
	machine   *api.Machine
	etcd      *etcd.Clients
	peers     *routing.Peers
	directory *directory.Directory
	tunnel    *tunnel.Tunnel
}
