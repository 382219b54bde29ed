package controlplane

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	controllerManagerPort = 10257
	schedulerPort         = 10259
	schedulerFile         = "config.json"
)

func controllerManagerSpec(in inputs) resources.Spec {
	flags := map[string]string{
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     in.settings.Network.PodCIDR.String(),
		"service-cluster-ip-range":         in.settings.Network.ServiceCIDR.String(),
		"cluster-name":                     in.settings.Cluster,
		"root-ca-file":                     in.files[resources.ControllerManager].CA,
		"cluster-signing-cert-file":        in.secrets.signingCA,
		"cluster-signing-key-file":         in.secrets.signingKey,
		"cluster-signing-duration":         in.settings.Upkeep.Lifetime().String(),
		"service-account-private-key-file": in.secrets.tokenKey,
		"use-service-account-credentials":  "true",
		// The default lies in the read-only root, where it cannot be made.
		"flex-volume-plugin-dir": pki.ControlPlane.Dir + "/no-flex-volumes",
		// On a first start every controller makes a service account and asks for a token, one after another.
		"kube-api-qps": "100", "kube-api-burst": "200",
	}
	for _, pods := range in.settings.Network.PodCIDR {
		family := "ipv6"
		if pods.Addr().Is4() {
			family = "ipv4"
		}
		flags["node-cidr-mask-size-"+family] = strconv.Itoa(nodeMask(pods))
	}
	return componentSpec(in, resources.ControllerManager, controllerManagerPort, resources.Spec{}, flags, in.settings.Spec.ControllerManager)
}

// nodeMask is the usual /24 or /64 where that fits: the allocator takes ranges
// of at most 2^16 nodes, and a small range still has to hold some.
func nodeMask(pods netip.Prefix) int {
	usual := 64
	if pods.Addr().Is4() {
		usual = 24
	}
	if pods.Bits() >= usual {
		return min(pods.Bits()+2, pods.Addr().BitLen()-2)
	}
	return min(usual, pods.Bits()+16)
}

func schedulerSpec(in inputs) (resources.Spec, error) {
	extra, flags := in.settings.Spec.Scheduler, map[string]string{}
	var spec resources.Spec
	if len(extra.Config) > 0 {
		// Given a file, the scheduler ignores the flags for these two settings.
		base := fmt.Appendf(nil, `{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
			"clientConnection": {"kubeconfig": %q}, "enableProfiling": false}`, in.files[resources.Scheduler].Kubeconfig)
		merged, err := service.Layers(base, extra.Config)
		if err != nil {
			return spec, err
		}
		spec = resources.Spec{Files: map[string]string{schedulerFile: string(merged)}, Customized: true}
		flags["config"] = resources.ServiceFile(resources.Scheduler, schedulerFile)
		// This flag, though, wins over the file.
		var own struct{ LeaderElection struct{ LeaderElect *bool } }
		if json.Unmarshal(merged, &own) == nil && own.LeaderElection.LeaderElect != nil {
			flags["leader-elect"] = strconv.FormatBool(*own.LeaderElection.LeaderElect)
		}
	}
	return componentSpec(in, resources.Scheduler, schedulerPort, spec, flags, config.Component{Args: extra.Args, Files: extra.Files}), nil
}

func componentSpec(in inputs, name string, port int, spec resources.Spec, own map[string]string, extra config.Component) resources.Spec {
	files := in.files[name]
	flags := map[string]string{
		"kubeconfig": files.Kubeconfig, "authentication-kubeconfig": files.Kubeconfig, "authorization-kubeconfig": files.Kubeconfig,
		"bind-address": "127.0.0.1", "secure-port": strconv.Itoa(port),
		"tls-cert-file": files.Pair, "tls-private-key-file": files.Pair,
		// Given the CA, a start does not depend on a ConfigMap that a new apiserver has yet to write.
		"client-ca-file": files.CA, "authentication-skip-lookup": "true",
		"profiling": "false",
		// A lone one would only wait for its own last lease after a reboot, and exit
		// when the machine is too busy to renew it. A second control plane shows
		// here as it is admitted, which is before it can start anything.
		"leader-elect": strconv.FormatBool(!in.alone),
	}
	maps.Copy(flags, own)
	health := fmt.Sprintf("https://127.0.0.1:%d/healthz", port)
	spec.User, spec.Stamp, spec.Ready, spec.Live = resources.UserKube, in.secrets.stamp, health, health
	return service.Adjust(name, spec, flags, extra)
}
