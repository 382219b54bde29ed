// Package controlplane says how the apiserver, the controller manager and the
// scheduler run on a node with the control-plane role.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Controllers returns the controller that owns the three services' specs.
func Controllers() []graph.Controller {
	return []graph.Controller{{
		Name: "control-plane",
		Inputs: graph.Kinds{
			resources.Config, resources.Addresses, resources.Cluster, resources.Refused, resources.Host,
			resources.Credentials, resources.Balancer, resources.Egress, resources.Service, resources.Servers,
		},
		Outputs:     graph.Kinds{resources.ServiceSpec},
		Reconcile:   reconcile,
		Stop:        stop,
		StopTimeout: 40 * time.Second,
		Outlasts:    []string{"kubelet", "pods", "containerd", "flannel", "proxy", "vip", "addons", "metrics-server"},
	}}
}

// inputs is all that the specs depend on.
type inputs struct {
	settings  document.Settings
	addresses resources.AddressSet
	files     map[string]resources.CredentialFiles
	secrets   secretFiles
	// alone is set if the cluster has no other control plane.
	alone bool
}

func reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	if _, refused := resources.Refused.Get(tx); refused || !cfg.Settings.Spec.Roles.Has(config.RoleControlPlane) {
		return stop(ctx, tx)
	}
	in, err := gather(tx, cfg)
	if err != nil {
		return err
	}
	// An apiserver that starts without etcd exits, and would hide the cause behind a crash loop.
	if etcd, _ := resources.Balancer.GetID(tx, resources.Etcd); len(etcd.Healthy) == 0 {
		return wait.For("a connection to etcd, before the apiserver starts")
	}
	spec, err := apiServerSpec(in)
	if err != nil {
		return err
	}
	resources.ServiceSpec.SetID(tx, resources.APIServer, outside.TrustCAs(spec, resources.APIServer, cfg.Settings.Spec.ExtraCAs))
	if err := service.NeedHealthy(tx, resources.APIServer); err != nil {
		return err
	}
	resources.ServiceSpec.SetID(tx, resources.ControllerManager, controllerManagerSpec(in))
	if spec, err = schedulerSpec(in); err == nil {
		resources.ServiceSpec.SetID(tx, resources.Scheduler, spec)
	}
	return err
}

func gather(tx *graph.Tx, cfg *document.Config) (in inputs, err error) {
	in = inputs{settings: cfg.Settings, files: resources.Credentials.List(tx)}
	cluster, errCluster := resources.Cluster.Need(tx)
	_, errHost := resources.Host.Need(tx)
	// It is the last that the control plane's own issuer writes.
	last, errFiles := resources.Credentials.NeedID(tx, resources.Admin)
	if errFiles == nil {
		errFiles = last.Current(cfg)
	}
	servers, errServers := resources.Servers.Need(tx)
	in.alone = !slices.ContainsFunc(servers, func(s resources.Server) bool {
		return s.Name != cfg.Settings.Node && s.Roles.Has(config.RoleControlPlane)
	})
	in.addresses, err = resources.Addresses.Need(tx)
	if cfg.Settings.Network.Tunnel != config.TunnelDisabled {
		_, errEgress := resources.Egress.Need(tx)
		err = errors.Join(err, errEgress)
	}
	if err = errors.Join(err, errCluster, errHost, errFiles, errServers); err != nil {
		return in, err
	}
	in.secrets, err = writeSecrets(pki.ControlPlane, cfg)
	// No cache is to outlast a restore.
	in.secrets.stamp += fmt.Sprintf("-%d", cluster.Epoch)
	return in, err
}

// stop lets the apiserver go last, so that the others do not fail on its absence.
func stop(_ context.Context, tx *graph.Tx) error {
	if err := service.Off(tx, resources.ControllerManager, resources.Scheduler); err != nil {
		return err
	}
	return service.Off(tx, resources.APIServer)
}
