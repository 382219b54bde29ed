package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/cluster/routing"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/test/scale"
)

type worker struct {
	config  *document.Config
	graph   *graph.Graph
	servers *directory.Directory
	// apiServer is where its balancer listens, and watching is scale.Worker's.
	apiServer, watching atomic.Pointer[string]
}

func newWorker(bundleFile string, address netip.Addr) (*worker, error) {
	stateDir := strings.TrimSuffix(bundleFile, ".bundle")
	data, errRead := os.ReadFile(bundleFile)
	bundle, errParse := document.ParseBundle(data)
	cfg, errOpen := document.Open(bundle)
	g, errGraph := graph.New()
	_, key, errKey := ed25519.GenerateKey(nil)
	if err := errors.Join(errRead, errParse, errOpen, errGraph, errKey, os.Mkdir(stateDir, 0o700)); err != nil {
		return nil, err
	}
	w := &worker{config: cfg, graph: g, servers: directory.New(g, stateDir)}
	w.watching.Store(new(""))
	machine := graph.Controller{
		Name:    "machine",
		Outputs: graph.Kinds{resources.Config, resources.Settings, resources.Identity, resources.Addresses},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			resources.Identity.Set(tx, key)
			resources.Addresses.Set(tx, resources.AddressSet{Node: []netip.Addr{address}, All: []netip.Addr{address}})
			resources.Settings.Set(tx, cfg.Settings)
			resources.Config.Set(tx, cfg)
			return nil
		},
	}
	peers := routing.NewPeers(g, w.servers)
	return w, g.Add(slices.Concat(
		[]graph.Controller{machine},
		w.servers.Controllers(),
		join.Controllers(w.servers, stateDir),
		routing.Controllers(peers, etcd.NewClients(g, peers.DialEtcd), w.listen),
		// The others serve an apiserver, or follow pods.
		slices.DeleteFunc(tunnel.New(g).Controllers(), func(c graph.Controller) bool { return c.Name != "tunnel" }),
	)...)
}

// listen takes any port, as all workers share one loopback.
func (w *worker) listen(network, address string) (net.Listener, error) {
	listener, err := net.Listen(network, "127.0.0.1:0")
	if err == nil && address == resources.APIServerBalancer {
		w.apiServer.Store(new(listener.Addr().String()))
	}
	return listener, err
}

func (w *worker) report() scale.Worker {
	balancer, _ := resources.Balancer.GetID(w.graph, resources.APIServer)
	report := scale.Worker{APIServers: len(balancer.Healthy), Watching: *w.watching.Load()}
	for _, link := range tunnel.Links.List(w.graph) {
		if link.Open {
			report.Tunnels++
		}
	}
	if waits := w.graph.Waiting(); len(waits) > 0 {
		report.Waiting = waits[0].Reason
	}
	return report
}
