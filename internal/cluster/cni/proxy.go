package cni

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	proxyFile       = "config.json"
	proxyHealthPort = "10256"
)

// conntrackFlags maps the sysctls that kube-proxy writes to the flags that, at
// zero, stop it from doing so.
var conntrackFlags = map[string]string{
	"net.netfilter.nf_conntrack_max":                     "conntrack-max-per-core",
	"net.netfilter.nf_conntrack_tcp_timeout_established": "conntrack-tcp-timeout-established",
	"net.netfilter.nf_conntrack_tcp_timeout_close_wait":  "conntrack-tcp-timeout-close-wait",
}

// zeroFields says in kube-proxy's config what each of these flags says at zero.
var zeroFields = map[string]string{
	"conntrack-max-per-core":            `{"conntrack": {"maxPerCore": 0}}`,
	"conntrack-tcp-timeout-established": `{"conntrack": {"tcpEstablishedTimeout": "0s"}}`,
	"conntrack-tcp-timeout-close-wait":  `{"conntrack": {"tcpCloseWaitTimeout": "0s"}}`,
	"oom-score-adj":                     `{"oomScoreAdj": 0}`,
}

func (h host) reconcileProxy(ctx context.Context, tx *graph.Tx) error {
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	if !settings.Network.KubeProxy || !runsPods(tx, settings) {
		return h.turnOff(tx, resources.Proxy, func() error { return h.removeProxy(ctx) })
	}
	addresses, err := resources.Addresses.Need(tx)
	if err != nil {
		return err
	}
	credentials, err := resources.Credentials.NeedID(tx, resources.Proxy)
	if err != nil {
		return err
	}
	// kube-proxy reads its Node as it starts, and exits if that turns up late.
	if !h.ran(resources.Proxy) {
		if err := service.NeedHealthy(tx, resources.Kubelet); err != nil {
			return err
		}
	}
	spec, err := h.proxySpec(settings, addresses.Node[0], credentials.Kubeconfig)
	if err != nil {
		return err
	}
	spec.Stamp = stamp(tx, credentials)
	return h.turnOn(tx, resources.Proxy, spec)
}

func (h host) proxySpec(settings document.Settings, primary netip.Addr, kubeconfig string) (resources.Spec, error) {
	// Load balancers outside the cluster ask this port whether to use the node.
	listen := "0.0.0.0:" + proxyHealthPort
	if primary.Is6() {
		listen = "[::]:" + proxyHealthPort
	}
	flags := map[string]string{
		"proxy-mode":           "nftables",
		"kubeconfig":           kubeconfig,
		"hostname-override":    settings.Node,
		"bind-address":         primary.String(),
		"cluster-cidr":         settings.Network.PodCIDR.String(),
		"healthz-bind-address": listen,
	}
	for sysctl, flag := range conntrackFlags {
		if _, chosen := settings.Spec.Sysctls[sysctl]; chosen || !h.Hardware {
			flags[flag] = "0"
		}
	}
	if !h.Hardware {
		flags["oom-score-adj"] = "0"
	}
	extra, spec := settings.Spec.KubeProxy, resources.Spec{}
	listen = cmp.Or(extra.Args["healthz-bind-address"], listen)
	if len(extra.Config) > 0 {
		merged, err := proxyConfig(flags, extra.Config)
		var own struct{ HealthzBindAddress string }
		if err != nil || json.Unmarshal(merged, &own) != nil {
			return spec, wait.Fault("kubeProxy.config must hold fields of KubeProxyConfiguration.")
		}
		spec = resources.Spec{Files: map[string]string{proxyFile: string(merged)}, Customized: true}
		flags, listen = map[string]string{"config": resources.ServiceFile(resources.Proxy, proxyFile)}, own.HealthzBindAddress
	}
	spec.Ready = proxyProbe(listen)
	spec.Live = spec.Ready
	return service.Adjust(resources.Proxy, spec, flags, config.Component{Args: extra.Args}), nil
}

// proxyConfig says in a file what the flags say, since kube-proxy ignores those once it has one.
func proxyConfig(flags map[string]string, custom []byte) ([]byte, error) {
	layers := [][]byte{fmt.Appendf(nil,
		`{"mode": %q, "clientConnection": {"kubeconfig": %q}, "hostnameOverride": %q, "bindAddress": %q, "clusterCIDR": %q, "healthzBindAddress": %q}`,
		flags["proxy-mode"], flags["kubeconfig"], flags["hostname-override"], flags["bind-address"], flags["cluster-cidr"], flags["healthz-bind-address"])}
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		layers = append(layers, []byte(zeroFields[flag]))
	}
	return service.Layers([]byte(`{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}`), append(layers, custom)...)
}

// proxyProbe follows a config that moves the health port.
func proxyProbe(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err != nil {
		host, port = listen, proxyHealthPort
	}
	switch host {
	case "", "0.0.0.0":
		host = "127.0.0.1"
	case "::":
		host = "::1"
	}
	return "http://" + net.JoinHostPort(host, port) + "/livez"
}
