// Package launch is the controller that runs `kube addons`, and passes on what
// it reports. It never waits: no add-on may keep a node from being ready.
package launch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/addon/handover"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	name         = resources.Addons
	settingsFile = "settings.json"
)

type launcher struct {
	report string
	// watched is set once a change of the report wakes the controller.
	watched bool
}

// Controllers returns the controller "addons".
func Controllers() []graph.Controller {
	return []graph.Controller{controller(filepath.Join(layout.RunDir, name))}
}

func controller(dir string) graph.Controller {
	l := &launcher{report: filepath.Join(dir, "report.json")}
	return graph.Controller{
		Name: name,
		Inputs: graph.Kinds{
			resources.Settings, resources.Refused, resources.Addresses, resources.Credentials,
			resources.Service, resources.Balancer, resources.Cluster, resources.Servers, node.Registration,
		},
		Outputs:   graph.Kinds{resources.ServiceSpec, resources.Notices},
		Reconcile: l.reconcile,
		Stop:      func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, name) },
		// Without it, a pod under a policy could open no connection in its last seconds.
		Outlasts: []string{"pods"},
	}
}

func (l *launcher) reconcile(ctx context.Context, tx *graph.Tx) error {
	notices, err := l.launch(ctx, tx)
	if err != nil {
		notices = []string{fmt.Sprintf("The add-ons cannot be started: %v", err)}
		tx.After(retry)
	}
	if len(notices) == 0 {
		resources.Notices.DeleteID(tx, name)
	} else {
		resources.Notices.SetID(tx, name, notices)
	}
	return nil
}

// launch sets the service's spec, and returns the notices.
func (l *launcher) launch(ctx context.Context, tx *graph.Tx) ([]string, error) {
	if wanted, unknown := node.Wanted(tx); unknown != nil {
		return nil, nil //nolint:nilerr // Others say that there is no config.
	} else if !wanted {
		resources.ServiceSpec.SetID(tx, name, resources.Spec{Off: true})
		return nil, nil
	}
	if !l.watched {
		if err := watch(ctx, filepath.Dir(l.report), tx.Wake); err != nil {
			return nil, err
		}
		l.watched = true
	}
	report := l.read()
	process, runs := resources.Service.GetID(tx, name)
	if settings, stamp, ok := gather(tx); ok && (runs || mayStart(tx)) {
		data, err := json.Marshal(settings)
		if err != nil {
			return nil, err
		}
		resources.ServiceSpec.SetID(tx, name, resources.Spec{
			Off:      report.Idle && report.Settings == handover.Digest(data),
			Args:     []string{resources.ServiceFile(name, settingsFile), l.report},
			Files:    map[string]string{settingsFile: string(data)},
			Stamp:    stamp,
			Optional: true,
		})
	}
	if process.Exits > 1 && !process.Healthy {
		return []string{fmt.Sprintf("The add-ons keep exiting (%s). See: osctl logs %s", process.LastExit, name)}, nil
	}
	return report.Notices, nil
}

// mayStart lets the kubelet go first. Without an apiserver, watches would only run up their back-off.
func mayStart(r graph.Reader) bool {
	apiservers, _ := resources.Balancer.GetID(r, resources.APIServer)
	return len(apiservers.Healthy) > 0 && service.NeedHealthy(r, resources.Kubelet) == nil
}

// gather reports whether all is known. The stamp restarts the process for other CAs, and after a restore.
func gather(r graph.Reader) (_ handover.Settings, stamp string, known bool) {
	settings, _ := resources.Settings.Get(r)
	cluster, _ := resources.Cluster.Get(r)
	addresses, known := resources.Addresses.Get(r)
	since, registered := node.Registration.Get(r)
	stamp = fmt.Sprint("epoch ", max(cluster.Epoch, 1))
	kubeconfig := func(id string) string {
		files, issued := resources.Credentials.GetID(r, id)
		known, stamp = known && issued, stamp+" "+files.Trusted
		return files.Kubeconfig
	}
	kubeconfigs := handover.Kubeconfigs{Node: kubeconfig(resources.KubeletClient)}
	alone := false
	if settings.Spec.Roles.Has(config.RoleControlPlane) {
		servers, listed := resources.Servers.Get(r)
		known = known && listed
		alone = !slices.ContainsFunc(servers, func(s resources.Server) bool {
			return s.Name != settings.Node && s.Roles.Has(config.RoleControlPlane)
		})
		kubeconfigs.Cluster, kubeconfigs.Admin = kubeconfig(resources.Addons), kubeconfig(resources.Admin)
	}
	// Settings that no add-on reads are left out, so that they restart nothing.
	n := settings.Network
	settings.Addons.MetricsServer = config.Addons{}.MetricsServer
	return handover.Settings{
		Node: settings.Node, Addresses: nodeIPs(settings.Spec.Kubelet.Args["node-ip"], addresses.Node), Since: since, Alone: alone,
		Network: config.Network{PodCIDR: n.PodCIDR, ServiceCIDR: n.ServiceCIDR, VIP: n.VIP, CNI: n.CNI, KubeProxy: n.KubeProxy},
		Addons:  settings.Addons, Volumes: slices.Sorted(maps.Keys(settings.Spec.Volumes)), Kubeconfigs: kubeconfigs,
	}, stamp, known && registered
}

// nodeIPs follows a config that gives the kubelet other addresses than the node's.
func nodeIPs(flag string, own []netip.Addr) (ips []netip.Addr) {
	for field := range strings.SplitSeq(flag, ",") {
		ip, err := netip.ParseAddr(strings.TrimSpace(field))
		if err != nil || ip.IsUnspecified() {
			return own
		}
		ips = append(ips, ip)
	}
	return ips
}

// read returns an empty report until the process has written one.
func (l *launcher) read() (report handover.Report) {
	if data, err := os.ReadFile(l.report); err != nil || json.Unmarshal(data, &report) != nil {
		return handover.Report{}
	}
	return report
}
