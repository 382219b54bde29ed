// Package routing runs the node's balancers, and tells each which servers it
// has and how to check them.
package routing

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/cluster/balancer"
	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// route is one balancer.
type route struct {
	id, address string
	listen      Listen
	// awaited completes "waiting for" while no server is healthy.
	awaited string
	// role is that of the servers, which listen on port.
	role config.Role
	port uint16
	// needed says whether a node with these roles has clients for it.
	needed   func(config.Roles) bool
	balancer *balancer.Balancer
	serving  bool
	epochs   epochs
}

// Listen opens a balancer's port. On a node it is net.Listen.
type Listen func(network, address string) (net.Listener, error)

// Controllers returns one controller for each balancer.
func Controllers(peers *Peers, clients *etcd.Clients, listen Listen) []graph.Controller {
	toEtcd := balancer.New(resources.Etcd, func(ctx context.Context, s balancer.Server) error { return checkEtcd(ctx, clients, s.Name) })
	toEtcd.SetDialer(func(ctx context.Context, s balancer.Server) (net.Conn, error) { return peers.DialEtcd(ctx, s.Name) })
	routes := []*route{{
		id: resources.Etcd, address: resources.EtcdBalancer, awaited: "an etcd member with a quorum",
		role: config.RoleEtcd, port: resources.EtcdClientPort, needed: config.Roles.Server, balancer: toEtcd,
	}, {
		id: resources.MachineAPI, address: resources.MachineBalancer, awaited: "a control plane that reaches etcd",
		role: config.RoleControlPlane, port: client.Port, needed: config.Roles.Kubelet, balancer: balancer.New(resources.MachineAPI, peers.checkMachine),
	}, {
		id: resources.APIServer, address: resources.APIServerBalancer, awaited: "an apiserver that is ready",
		role: config.RoleControlPlane, port: resources.APIServerPort, needed: config.Roles.Kubelet, balancer: balancer.New(resources.APIServer, apiServerCheck(peers.graph)),
	}}
	controllers := make([]graph.Controller, len(routes))
	for i, r := range routes {
		r.listen = listen
		controllers[i] = graph.Controller{
			Name:      r.id + "-balancer",
			Inputs:    graph.Kinds{resources.Config, resources.Servers, resources.Cluster, directory.Survey},
			Outputs:   graph.Kinds{resources.Balancer},
			Reconcile: r.reconcile,
		}
	}
	return controllers
}

func (r *route) reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	if err := r.serve(ctx, tx); err != nil {
		return err
	}
	if !r.needed(cfg.Settings.Spec.Roles) {
		r.balancer.SetServers(nil)
		resources.Balancer.DeleteID(tx, r.id)
		return nil
	}
	cluster, err := resources.Cluster.Need(tx)
	if err != nil {
		return err
	}
	servers, err := resources.Servers.Need(tx)
	if err != nil {
		return err
	}
	port := r.port
	if r.id == resources.Etcd && cfg.Settings.Network.TunnelEtcd {
		// Another port makes them new servers, so open connections move to the new path too.
		port = client.Port
	}
	survey, _ := directory.Survey.Get(tx)
	r.epochs = r.epochs.with(survey)
	servers = slices.DeleteFunc(slices.Clone(servers), func(s resources.Server) bool { return !s.Roles.Has(r.role) })
	var backends []balancer.Server
	for _, s := range servers {
		if s.Name == cfg.Settings.Node || r.epochs.admits(s.Name, cluster) {
			backends = append(backends, balancer.Server{Name: s.Name, Addr: netip.AddrPortFrom(reach(cfg.Settings.Node, s), port).String()})
		}
	}
	r.balancer.Prefer(cfg.Settings.Node)
	r.balancer.SetServers(backends)
	return r.report(tx, len(servers))
}

// reach keeps a node's traffic to itself on loopback.
func reach(self string, server resources.Server) netip.Addr {
	if server.Name == self {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return server.Address
}

func (r *route) serve(ctx context.Context, tx *graph.Tx) error {
	if r.serving {
		return nil
	}
	listener, err := r.listen("tcp", r.address)
	if err != nil {
		return err
	}
	r.serving = true
	go func() {
		if err := r.balancer.Serve(ctx, listener); err != nil && ctx.Err() == nil {
			slog.Error("the balancer stopped", "balancer", r.id, "error", err)
		}
	}()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-r.balancer.Changed():
				tx.Wake()
			}
		}
	}()
	return nil
}

func (r *route) report(tx *graph.Tx, known int) error {
	status := resources.BalancerStatus{Healthy: []string{}, Unhealthy: map[string]string{}}
	for _, s := range r.balancer.Status() {
		if s.Healthy {
			status.Healthy = append(status.Healthy, s.Name)
		} else {
			status.Unhealthy[s.Name] = s.Reason
		}
	}
	resources.Balancer.SetID(tx, r.id, status)
	switch {
	case len(status.Healthy) > 0:
		return nil
	case known == 0:
		return wait.For("a node with the %s role, of which the cluster has none", r.role)
	case len(status.Unhealthy) == 0:
		return wait.For("%s, in the restored cluster", r.awaited)
	}
	return wait.For("%s (asking %s)", r.awaited, strings.Join(slices.Sorted(maps.Keys(status.Unhealthy)), ", "))
}
