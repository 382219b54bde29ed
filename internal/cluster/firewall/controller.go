package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// recheck is how soon silent callers are forgotten, and a table that someone deleted is back.
const recheck = time.Minute

// Controllers returns the controllers that publish resources.Callers and Enforced.
func Controllers(callers *Callers) []graph.Controller {
	w := &wall{inherited: sync.OnceValue(installedMembers)}
	return []graph.Controller{callers.controller(), {
		Name: "firewall",
		Inputs: graph.Kinds{
			resources.Settings, resources.Modules, resources.Servers, resources.Callers, resources.Records, node.Addresses, node.Registered,
		},
		Outputs:   graph.Kinds{Enforced},
		Reconcile: w.reconcile,
	}}
}

type wall struct {
	// inherited returns the members that the kernel had when it was first called.
	inherited func() []netip.Addr
}

func (w *wall) reconcile(_ context.Context, tx *graph.Tx) error {
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	if _, err := resources.Modules.Need(tx); err != nil {
		return err
	}
	if !settings.Network.Firewalled() {
		if installed() {
			if err := uninstall(); err != nil {
				return fmt.Errorf("cannot remove the nftables rules: %w", err)
			}
		}
		Enforced.Delete(tx)
		return nil
	}
	rules := w.look(tx, settings).rules()
	if old, _ := Enforced.Get(tx); !reflect.DeepEqual(old, rules) || !installed() {
		if err := install(rules); err != nil {
			return fmt.Errorf("the kernel refuses the nftables rules (%w); to do without, set network.firewall to false", err)
		}
		Enforced.Set(tx, rules)
	}
	tx.After(recheck)
	return nil
}

func (w *wall) look(r graph.Reader, settings document.Settings) view {
	kubelet, _ := node.Registered.Get(r)
	records, recorded := resources.Records.Get(r)
	nodes, listed := node.Addresses.Get(r)
	v := view{settings: settings, kubeletPort: kubelet.KubeletPort, nodes: nodes}
	v.servers, _ = resources.Servers.Get(r)
	v.callers, _ = resources.Callers.Get(r)
	// A node that is no longer a server keeps its last records, and hears of no removal.
	if settings.Spec.Roles.Server() {
		v.records = records
	}
	// Pods run on while machined restarts, even if no apiserver then answers.
	if inherited := w.inherited(); !listed && (settings.Spec.Roles.Kubelet() || !recorded) {
		v.inherited = inherited
	}
	return v
}
