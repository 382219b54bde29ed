package vip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	setting = "network.vip"
	// foreignAfter is how many probes in a row show that what answers is no holder on its way out.
	foreignAfter = 4
)

// Controllers returns the controller that holds the address in its turn, and publishes resources.VIP.
func Controllers(p platform.Platform, clients *etcd.Clients) []graph.Controller {
	return []graph.Controller{controller(p.BootID, clients.Cluster, clients.Own)}
}

func controller(boot string, client connect, member func(node string) (*clientv3.Client, error)) graph.Controller {
	k := &keeper{member: member, ledger: ledger{client: client, own: claim{Version: claimVersion, Boot: boot}}}
	return graph.Controller{
		Name:      "vip",
		Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Balancer},
		Outputs:   graph.Kinds{resources.VIP},
		Reconcile: k.reconcile,
		Stop: func(ctx context.Context, tx *graph.Tx) error {
			resources.VIP.Delete(tx)
			return k.resign(ctx, "the node goes down")
		},
		StopTimeout: hold,
	}
}

type keeper struct {
	member   func(node string) (*clientv3.Client, error)
	ledger   ledger
	tenure   tenure
	floating network.Floating
	// holder is the node that the latest round found, and answered counts the probes that found a machine.
	holder   string
	answered int
}

func (k *keeper) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	address := settings.Network.VIP
	if _, refused := resources.Refused.Get(tx); refused || !settings.Spec.Roles.Has(config.RoleControlPlane) {
		address = netip.Addr{}
	}
	if address != k.ledger.address {
		if err := k.resign(ctx, "the config has changed"); err != nil {
			return err
		}
		*k = keeper{member: k.member, ledger: k.ledger}
		k.ledger.address, k.ledger.own.Node = address, settings.Node
	}
	if !address.IsValid() {
		resources.VIP.Delete(tx)
		return nil
	}
	k.ledger.nearby = nil
	if member := k.member; settings.Spec.Roles.Has(config.RoleEtcd) {
		k.ledger.nearby = func() (*clientv3.Client, error) { return member(settings.Node) }
	}
	apiServers, _ := resources.Balancer.GetID(tx, resources.APIServer)
	began := time.Now()
	err := k.play(ctx, k.tenure.next(began, slices.Contains(apiServers.Healthy, settings.Node)))
	status := resources.VIPStatus{Address: address, Holder: k.holder}
	if k.tenure.holding() {
		status.Link = k.floating.Link()
	}
	resources.VIP.Set(tx, status)
	tx.After(max(time.Until(k.tenure.nextRound(began)), round/10))
	return err
}

func (k *keeper) play(ctx context.Context, s step) error {
	switch s {
	case contend:
		return k.contend(ctx)
	case renew:
		return k.renew(ctx)
	case resign:
		return k.resign(ctx, "the apiserver is not ready, or etcd has not renewed the claim")
	case rest:
		k.holder = ""
		// An apiserver is not ready during an election, and the claim's time has to run then too.
		if _, revision, err := k.ledger.read(ctx); err == nil {
			k.tenure.saw(time.Now(), revision)
		}
	}
	return nil
}

func (k *keeper) contend(ctx context.Context) (err error) {
	k.holder = ""
	if k.floating, err = network.Locate(setting, k.ledger.address); err != nil {
		return err
	}
	held, revision, err := k.ledger.read(ctx)
	if err != nil {
		return wait.For("etcd to say who holds the virtual IP")
	}
	if !k.tenure.mayTake(time.Now(), revision, held == k.ledger.own) {
		k.holder, k.answered = held.Node, 0
		return nil
	}
	if err := k.needFree(); err != nil {
		return err
	}
	began := time.Now()
	won, err := k.ledger.take(ctx, revision)
	if err != nil {
		return wait.For("etcd to take this node's claim to the virtual IP: %v", etcd.WriteFailure(err))
	}
	if !won {
		return nil
	}
	slog.Info("took the virtual IP", "address", k.ledger.address, "link", k.floating.Link())
	return k.hold(ctx, began)
}

func (k *keeper) needFree() error {
	mac, err := k.floating.Probe()
	if err != nil {
		return fmt.Errorf("probing for %s on %s: %w", k.ledger.address, k.floating.Link(), err)
	}
	if mac == nil {
		k.answered = 0
		return nil
	}
	if k.answered++; k.answered < foreignAfter {
		return wait.For("the machine %s to give up the virtual IP %s", mac, k.ledger.address)
	}
	return wait.Fault("%s %s is in use by the machine with the MAC address %s; free it there, or choose another address.", setting, k.ledger.address, mac)
}

func (k *keeper) renew(ctx context.Context) error {
	began := time.Now()
	switch kept, err := k.ledger.renew(ctx); {
	case err != nil:
		// The last write stands for a while yet, and the balancer reports on etcd.
		return nil
	case !kept:
		return k.resign(ctx, "the claim is no longer this node's")
	}
	return k.hold(ctx, began)
}

func (k *keeper) hold(ctx context.Context, began time.Time) error {
	k.tenure.wrote(began)
	k.holder = k.ledger.own.Node
	if err := k.floating.Hold(k.tenure.until); err != nil {
		return errors.Join(err, k.resign(ctx, err.Error()))
	}
	return nil
}

// resign drops the address before the claim, so that the next holder finds it free.
func (k *keeper) resign(ctx context.Context, why string) error {
	if !k.tenure.holding() {
		return nil
	}
	if err := k.floating.Drop(); err != nil {
		return err
	}
	k.tenure.resigned()
	k.holder = ""
	slog.Info("gave up the virtual IP", "address", k.ledger.address, "reason", why)
	if err := k.ledger.withdraw(ctx); err != nil {
		slog.Info("the claim to the virtual IP is left to run out", "error", err)
	}
	return nil
}
