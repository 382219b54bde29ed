package routing

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Peers reaches servers by name.
type Peers struct {
	graph     *graph.Graph
	directory *directory.Directory
}

// NewPeers borrows the directory's connections.
func NewPeers(g *graph.Graph, servers *directory.Directory) *Peers {
	return &Peers{graph: g, directory: servers}
}

// DialEtcd connects to the client port of a node's member: directly, or through
// its machine API if the config asks for that.
func (p *Peers) DialEtcd(ctx context.Context, node string) (net.Conn, error) {
	cfg, err := resources.Config.Need(p.graph)
	if err != nil {
		return nil, err
	}
	server := resources.Server{Name: node}
	if node != cfg.Settings.Node {
		servers, _ := resources.Servers.Get(p.graph)
		i := slices.IndexFunc(servers, func(s resources.Server) bool { return s.Name == node })
		if i < 0 {
			return nil, fmt.Errorf("the address of %s is not known", node)
		}
		server = servers[i]
	}
	if !cfg.Settings.Network.TunnelEtcd || node == cfg.Settings.Node {
		return new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(reach(cfg.Settings.Node, server), resources.EtcdClientPort).String())
	}
	conn := p.directory.Conn(node)
	if conn == nil {
		return nil, errSilent
	}
	return tunnel.DialEtcd(ctx, conn)
}
