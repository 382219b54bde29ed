// Package machined puts the node together. Its folders each own one subject.
package machined

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/internal/addon/launch"
	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/cluster/addons"
	"github.com/keelson-os/keelson/internal/cluster/cni"
	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/cluster/controlplane"
	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/firewall"
	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/cluster/kubelet"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/cluster/recovery"
	"github.com/keelson-os/keelson/internal/cluster/registry"
	"github.com/keelson-os/keelson/internal/cluster/routing"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/cluster/vip"
	deploy "github.com/keelson-os/keelson/internal/deploy/launch"
	"github.com/keelson-os/keelson/internal/heap"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/api"
	"github.com/keelson-os/keelson/internal/machined/clock"
	"github.com/keelson-os/keelson/internal/machined/config"
	"github.com/keelson-os/keelson/internal/machined/console"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/guestagent"
	"github.com/keelson-os/keelson/internal/machined/install"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/modules"
	"github.com/keelson-os/keelson/internal/machined/network"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/sysctl"
	"github.com/keelson-os/keelson/internal/machined/unattended"
	"github.com/keelson-os/keelson/internal/machined/upgrade"
	"github.com/keelson-os/keelson/internal/machined/volumes"
	"github.com/keelson-os/keelson/internal/version"
)

// Run returns when machined should exit. The services run on, unless init is
// taking the node down, in which case the graph is torn down first.
func Run(ctx context.Context) error {
	// machined allocates little, so collecting twice as often costs next to nothing, and frees megabytes on every node.
	debug.SetGCPercent(50)
	heap.Govern()
	if path, _ := os.Executable(); os.Getppid() != 1 || path != layout.Machined {
		return errors.New("this program takes over a machine, and runs only on a Keelson node, under its init")
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	p, err := platform.Detect()
	if err != nil {
		return err
	}
	logs.Setup()
	// The version is the image's, so that a new one needs no new machined.
	if installed, err := artifact.ReadInstalled(artifact.ReleaseFile); err == nil {
		version.Version = installed.Version
	}
	slog.Info("starting", "version", version.Version)
	if err := platform.SuitEmulation(); err != nil {
		slog.Warn("could not suit the scheduling to emulation", "error", err)
	}
	ctx, exit := context.WithCancel(ctx)
	defer exit()
	machine, tunnels, err := assemble(p)
	if err != nil {
		return err
	}
	machine.Exit = exit

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return api.Serve(ctx, machine, tunnels) })
	group.Go(func() error {
		defer exit()
		return awaitStop(ctx, machine.Graph, stop)
	})
	// Nothing waits for the controllers to return: machined may be killed at any moment anyway.
	go func() {
		defer exit()
		if err := machine.Graph.Run(ctx); err != nil {
			slog.Error("the graph stopped", "error", err)
		}
	}()
	return group.Wait()
}

func awaitStop(ctx context.Context, g *graph.Graph, stop <-chan os.Signal) error {
	// A machined that crashed on the way down gets no second signal.
	if !goingDown() {
		select {
		case <-ctx.Done():
			return nil
		case <-stop:
		}
	}
	if !goingDown() {
		return nil
	}
	return g.Teardown(ctx)
}

func goingDown() bool {
	_, err := os.Stat(layout.PowerFile)
	return err == nil
}

// assemble lists the controllers with causes before effects, which is the order
// in which their waits are shown.
func assemble(p platform.Platform) (*api.Machine, *tunnel.Tunnel, error) {
	g, err := graph.New()
	if err != nil {
		return nil, nil, err
	}
	encryption := disk.Encryption{Graph: g, Platform: p, Reboot: api.RebootFor("a change of encryption")}
	store, services, tunnels, servers := config.NewStore(encryption.Seed), service.New(p), tunnel.New(g), directory.New(g, layout.StateDir)
	peers := routing.NewPeers(g, servers)
	clients := etcd.NewClients(g, peers.DialEtcd)
	cluster := &join.Server{
		Graph: g, Directory: servers, Registry: registry.New(clients), Etcd: clients,
		Disruptions: etcd.NewDisruptions(g, clients), Callers: new(firewall.Callers),
	}
	machine := &api.Machine{Graph: g, Platform: p, Config: store, Services: services, Cluster: cluster, InstanceID: rand.Text()}
	machine.Upgrade = upgrade.New(g, p, machine.Power(), os.Stdout)
	machine.Recovery = &recovery.Server{Graph: g, Etcd: clients}
	store.Prepare = encryption.Prepare
	machine.Installer, store.OnMedium = install.New(g, p, api.RebootFor("a boot from the disk"), os.Stdout), p.FromMedium
	err = g.Add(slices.Concat(
		modules.Controllers(p),
		disk.Controllers(p),
		install.Controllers(p, machine.Installer),
		store.Controllers(),
		volumes.Controllers(p),
		network.Controllers(p),
		sysctl.Controllers(p),
		clock.Controllers(p, clock.Offers{Kind: network.Leases, Servers: network.TimeServers}),
		logs.Controllers(),
		servers.Controllers(),
		firewall.Controllers(cluster.Callers),
		join.Controllers(servers, layout.StateDir),
		etcd.Controllers(clients, cluster.Disruptions),
		services.Controllers(),
		routing.Controllers(peers, clients, net.Listen),
		cluster.Registry.Controllers(),
		pki.Controllers(g, p),
		pki.MetricsControllers(p),
		controlplane.Controllers(),
		vip.Controllers(p, clients),
		containerd.Controllers(p),
		kubelet.Controllers(p),
		cni.Controllers(p),
		node.Controllers(),
		tunnels.Controllers(),
		addons.Controllers(),
		deploy.Controllers(),
		launch.Controllers(),
		machine.Recovery.Controllers(),
		machine.Upgrade.Controllers(),
		addInsight(machine, tunnels),
		unattended.Controllers(p),
		guestagent.Controllers(g, p),
		console.Controllers(os.Stdout),
		console.Summary(g, os.Stdout),
	)...)
	return machine, tunnels, err
}
