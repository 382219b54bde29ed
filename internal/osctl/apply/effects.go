package apply

import (
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// risk is what a bad value of a setting can do.
type risk int

const (
	// harmless settings cannot make a node unhealthy, or do so only until the other nodes have theirs.
	harmless risk = iota
	// breaks means that the node may turn unhealthy, and can tell.
	breaks
	// cutsOff means that it may be lost to osctl, and cannot tell.
	cutsOff
)

// effect is what a change of one field does to a running node.
type effect struct {
	risk     risk
	restarts []string
	other    string
}

// The services, by the names that osctl logs and osctl restart take.
const (
	etcd, apiserver, controllerManager, scheduler = "etcd", "apiserver", "controller-manager", "scheduler"
	containerd, kubelet, proxy, flannel           = "containerd", "kubelet", "proxy", "flannel"
	addons                                        = "addons"
)

const newAddress = "if the node's IP changes, restarts those of apiserver, kubelet, proxy, flannel and addons that it runs"

// effects has every field of the settings. The longest name that fits counts.
var effects = map[string]effect{
	"endpoint": {},
	"servers":  {},
	"backup":   {},

	"upkeep.certificateLifetime": {risk: breaks, restarts: []string{controllerManager}},
	"upkeep.defragmentEvery":     {},

	"network.podCIDR":     {other: "is refused"},
	"network.serviceCIDR": {other: "is refused"},
	"network.vip":         {risk: cutsOff},
	"network.nodeSubnets": {risk: cutsOff, other: newAddress},
	"network.cni":         {risk: cutsOff, restarts: []string{flannel}},
	"network.kubeProxy":   {risk: breaks, restarts: []string{proxy}},
	"network.tunnel":      {risk: cutsOff},
	"network.tunnelEtcd":  {risk: cutsOff},
	"network.firewall":    {risk: cutsOff},

	"addons":               {},
	"addons.networkPolicy": {},

	"addons.storage": {},

	"addons.metricsServer": {},

	"addons.loadBalancer": {},

	"registries": {risk: breaks, restarts: []string{containerd}},

	// deployChanges says what becomes of each manifest and chart.
	"deploy": {},

	"address":       {},
	"roles":         {risk: breaks, other: "starts or stops the role's services"},
	"labels":        {},
	"taints":        {},
	"sysctls":       {risk: breaks},
	"sysctls.net":   {risk: cutsOff},
	"install":       {},
	"encryption":    {other: "is refused unless the node is blank"},
	"volumes":       {risk: breaks},
	"links":         {risk: cutsOff, other: newAddress},
	"nameservers":   {risk: cutsOff},
	"kernelModules": {risk: breaks, other: "loads or unloads that module"},
	"staticPods":    {risk: breaks, other: "starts, replaces or stops that pod"},

	"kubelet":                    {risk: breaks, restarts: []string{kubelet}},
	"kubeProxy":                  {risk: breaks, restarts: []string{proxy}},
	"containerd":                 {risk: breaks, restarts: []string{containerd}},
	"apiServer":                  {risk: breaks, restarts: []string{apiserver}},
	"apiServer.certificateNames": {},
	"controllerManager":          {risk: breaks, restarts: []string{controllerManager}},
	"scheduler":                  {risk: breaks, restarts: []string{scheduler}},
	"etcd":                       {risk: breaks, restarts: []string{etcd}},

	"upgrade":  {},
	"logging":  {},
	"debug":    {},
	"metrics":  {risk: breaks},
	"time":     {risk: breaks},
	"proxy":    {risk: breaks, restarts: []string{containerd}},
	"extraCAs": {risk: breaks, restarts: []string{apiserver, containerd}},
}

func effectOf(field string) (e effect, known bool) {
	for {
		if e, known = effects[field]; known {
			return e, true
		}
		cut := strings.LastIndexAny(field, "./[")
		if cut < 0 {
			return effect{risk: breaks}, false
		}
		field = field[:cut]
	}
}

// foresee fills in what the change does to a node that goes from was to want.
func (c *Change) foresee(was, want document.Settings) {
	e, _ := effectOf(c.Field)
	c.risk, c.Effect = e.risk, e.other
	for _, service := range slices.Concat(e.restarts, sideEffects(*c, was, want)) {
		if runs(was, service) || runs(want, service) {
			c.Restarts = append(c.Restarts, service)
		}
	}
	// Such a setting is for a service that the node does not run.
	if len(e.restarts) > 0 && len(c.Restarts) == 0 && c.risk == breaks {
		c.risk = harmless
	}
}

// sideEffects are the restarts that depend on the values.
func sideEffects(c Change, was, want document.Settings) (services []string) {
	switch c.Field {
	case "network.tunnel":
		if (was.Network.Tunnel == config.TunnelDisabled) != (want.Network.Tunnel == config.TunnelDisabled) {
			services = append(services, apiserver)
		}
	case "sysctls.net.netfilter.nf_conntrack_max", "sysctls.net.netfilter.nf_conntrack_tcp_timeout_established", "sysctls.net.netfilter.nf_conntrack_tcp_timeout_close_wait":
		// kube-proxy is told to leave these alone while they are set.
		if c.was == "" || c.want == "" {
			services = append(services, proxy)
		}
	case "servers", "address", "network.nodeSubnets":
		// The cluster's own addresses bypass a proxy.
		if want.Spec.Proxy.URL != "" {
			services = append(services, containerd)
		}
	}
	if restartsAddons(c.Field) {
		services = append(services, addons)
	}
	// A lone control plane elects no leader.
	if c.Field == "servers" && (controlPlanes(was) == 1) != (controlPlanes(want) == 1) {
		services = append(services, controllerManager, scheduler)
		if want.Spec.Roles.Has(config.RoleControlPlane) {
			services = append(services, addons)
		}
	}
	return services
}

func restartsAddons(field string) bool {
	return slices.Contains([]string{"network.vip", "network.cni", "network.kubeProxy"}, field) ||
		strings.HasPrefix(field, "addons") && !strings.HasPrefix(field, "addons.metricsServer")
}

func controlPlanes(s document.Settings) (count int) {
	for _, server := range s.Servers {
		if server.Roles.Has(config.RoleControlPlane) {
			count++
		}
	}
	return count
}

func runs(s document.Settings, service string) bool {
	switch roles := s.Spec.Roles; service {
	case etcd:
		return roles.Has(config.RoleEtcd)
	case apiserver, controllerManager, scheduler:
		return roles.Has(config.RoleControlPlane)
	case proxy:
		return roles.Kubelet() && s.Network.KubeProxy
	case flannel:
		return roles.Kubelet() && s.Network.CNI != config.CNINone
	default:
		return roles.Kubelet()
	}
}

// disturbsServer reports whether the change takes from what the other nodes depend on.
func (c Change) disturbsServer() bool {
	return c.risk == cutsOff || c.risk == breaks && slices.ContainsFunc(c.Restarts, func(service string) bool {
		return slices.Contains([]string{etcd, apiserver, controllerManager, scheduler}, service)
	})
}
