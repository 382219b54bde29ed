package flannel

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/flannel-io/flannel/pkg/backend"
	_ "github.com/flannel-io/flannel/pkg/backend/hostgw"    // registers host-gw
	_ "github.com/flannel-io/flannel/pkg/backend/vxlan"     // registers vxlan
	_ "github.com/flannel-io/flannel/pkg/backend/wireguard" // registers wireguard
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/trafficmngr/nftables"

	"github.com/keelson-os/keelson/internal/atomicfile"
)

// Main runs flannel with the flags in os.Args, and returns the exit code.
func Main() int {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	// The context is never cancelled: wireguard would answer by deleting its device.
	if err := runUntil(stop, o.readyFile, func() error { return run(context.Background(), o) }); err != nil {
		slog.Error("flannel stopped", "error", err)
		return 1
	}
	return 0
}

// runUntil takes the ready file away at the end. The next process is probed before
// it could do that, and would pass for ready with a backend that does not work.
func runUntil(stop <-chan os.Signal, readyFile string, work func() error) (err error) {
	failed := make(chan error, 1)
	go func() { failed <- work() }()
	select {
	case <-stop:
	case err = <-failed:
	}
	return errors.Join(err, removeFile(readyFile))
}

// run returns only when flannel has to be started again.
func run(ctx context.Context, o options) error {
	// A process that was killed has left it.
	if err := removeFile(o.readyFile); err != nil {
		return err
	}
	node, err := watchNode(ctx, o.kubeconfig, o.nodeName)
	if err != nil {
		return err
	}
	// This takes a second, which mostly passes while the Node awaits its range.
	manager, err := newSubnetManager(ctx, o)
	if err != nil {
		return err
	}
	cfg, err := manager.GetNetworkConfig(ctx)
	if err != nil {
		return err
	}
	slog.Info("waiting for the Node to have a pod range", "node", o.nodeName)
	<-node.assigned

	network, err := register(ctx, o, manager, cfg)
	if err != nil {
		return err
	}
	stopped := make(chan struct{})
	go func() { network.Run(ctx); close(stopped) }()
	if err := masquerade(ctx, cfg, network.Lease()); err != nil {
		return err
	}
	if err := publish(o, cfg, network); err != nil {
		return err
	}
	slog.Info("the pod network is ready", "backend", cfg.BackendType)
	if err := manager.CompleteLease(ctx, network.Lease(), new(sync.WaitGroup)); err != nil {
		slog.Warn("could not clear the Node's NetworkUnavailable condition", "error", err)
	}

	select {
	case <-node.replaced:
		return errors.New("the Node was deleted, and its pod range with it")
	case <-stopped:
		return errors.New("the backend stopped")
	}
}

// register makes the backend's devices and announces them on the Node. The
// addresses come from the flags and never from an earlier announcement, so a
// restart is enough to follow a new one.
func register(ctx context.Context, o options, manager subnet.Manager, cfg *subnet.Config) (backend.Network, error) {
	uplink, err := findUplink(cfg, o.nodeIPs)
	if err != nil {
		return nil, err
	}
	chosen, err := backend.NewManager(ctx, manager, uplink).GetBackend(cfg.BackendType)
	if err != nil {
		return nil, err
	}
	if err := removeLeftovers(cfg); err != nil {
		return nil, fmt.Errorf("removing what another backend left: %w", err)
	}
	if cfg.BackendType == backendWireguard {
		if err := ensureKey(o.keyFile); err != nil {
			return nil, fmt.Errorf("keeping the wireguard key: %w", err)
		}
		if err := os.Setenv("WIREGUARD_KEY_FILE", o.keyFile); err != nil {
			return nil, err
		}
	}
	return chosen.RegisterNetwork(ctx, new(sync.WaitGroup), cfg)
}

func masquerade(ctx context.Context, cfg *subnet.Config, own *lease.Lease) error {
	var rules nftables.NFTablesManager
	if err := rules.Init(ctx); err != nil {
		return err
	}
	// The previous ranges and the resync period matter only to iptables.
	return rules.SetupAndEnsureMasqRules(ctx, cfg.Network, ip.IP4Net{}, ip.IP4Net{},
		cfg.IPv6Network, ip.IP6Net{}, ip.IP6Net{}, own, 0, false)
}

func publish(o options, cfg *subnet.Config, network backend.Network) error {
	mtu, err := podMTU(cfg, network.MTU())
	if err != nil {
		return err
	}
	list, err := conflist(cfg, network.Lease(), mtu)
	if err != nil {
		return err
	}
	if err := writeFile(o.cniConfig, list, 0o644); err != nil || o.readyFile == "" {
		return err
	}
	return writeFile(o.readyFile, nil, 0o644)
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, data, mode)
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
