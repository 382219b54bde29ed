package cni

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// podNetwork is one way to connect pods.
type podNetwork interface {
	// ensure returns nil once the node is as this network needs it.
	ensure(ctx context.Context, tx *graph.Tx, settings document.Settings) error
}

// host is the part of the machine that this package changes.
type host struct {
	platform.Platform
	// runDir lasts for one boot.
	runDir   string
	conflist string
	// removeFlannel and removeProxy undo what the services did to the kernel.
	removeFlannel func(ctx context.Context, pods config.CIDRs) error
	removeProxy   func(ctx context.Context) error
}

// Controllers returns the controllers "flannel" and "proxy".
func Controllers(p platform.Platform) []graph.Controller {
	return host{
		Platform:      p,
		runDir:        filepath.Join(layout.RunDir, "cni"),
		conflist:      "/etc/cni/net.d/10-keelson.conflist",
		removeFlannel: removeFlannel,
		removeProxy:   removeProxy,
	}.controllers()
}

func (h host) controllers() []graph.Controller {
	return []graph.Controller{
		owner(resources.Proxy, h.reconcileProxy),
		owner(resources.Flannel, h.reconcileNetwork),
	}
}

func owner(name string, reconcile graph.Func) graph.Controller {
	return graph.Controller{
		Name: name,
		Inputs: graph.Kinds{
			resources.Settings, resources.Refused, resources.Volume, resources.Addresses,
			resources.Credentials, resources.Service, resources.Balancer, resources.Cluster,
		},
		Outputs:   graph.Kinds{resources.ServiceSpec},
		Reconcile: reconcile,
		Stop:      func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, name) },
		Outlasts:  []string{"pods"},
	}
}

// stamp restarts a service for other CAs, and after a restore, when its Node may have another pod range.
func stamp(r graph.Reader, credentials resources.CredentialFiles) string {
	if cluster, _ := resources.Cluster.Get(r); cluster.Epoch > 1 {
		return fmt.Sprintf("%s epoch %d", credentials.Trusted, cluster.Epoch)
	}
	return credentials.Trusted
}

func runsPods(r graph.Reader, settings document.Settings) bool {
	_, refused := resources.Refused.Get(r)
	return settings.Spec.Roles.Kubelet() && !refused
}

func (h host) reconcileNetwork(ctx context.Context, tx *graph.Tx) error {
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	if _, err := resources.Volume.NeedID(tx, layout.PartitionData); err != nil {
		return err
	}
	// A file from an earlier boot may name a range that is now another node's.
	if !h.ran(resources.Flannel) {
		if err := removeFile(h.conflist); err != nil {
			return err
		}
	}
	var network podNetwork = flannel{h}
	if settings.Network.CNI == config.CNINone || !runsPods(tx, settings) {
		network = none{h}
	}
	return network.ensure(ctx, tx, settings)
}

// none leaves the pod network to the user.
type none struct{ host }

func (n none) ensure(ctx context.Context, tx *graph.Tx, settings document.Settings) error {
	return n.turnOff(tx, resources.Flannel, func() error {
		if err := removeFile(n.conflist); err != nil {
			return err
		}
		return n.removeFlannel(ctx, settings.Network.PodCIDR)
	})
}
