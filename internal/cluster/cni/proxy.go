package cni

import (
	"context"
	"net/netip"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// conntrackFlags maps the sysctls that kube-proxy writes to the flags that, at
// zero, stop it from doing so.
var conntrackFlags = map[string]string{
	"net.netfilter.nf_conntrack_max":                     "conntrack-max-per-core",
	"net.netfilter.nf_conntrack_tcp_timeout_established": "conntrack-tcp-timeout-established",
	"net.netfilter.nf_conntrack_tcp_timeout_close_wait":  "conntrack-tcp-timeout-close-wait",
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
	spec := h.proxySpec(settings, addresses.Node[0], credentials.Kubeconfig)
	spec.Stamp = stamp(tx, credentials)
	return h.turnOn(tx, resources.Proxy, spec)
}

func (h host) proxySpec(settings document.Settings, primary netip.Addr, kubeconfig string) resources.Spec {
	// Load balancers outside the cluster ask this port whether to use the node.
	listen, probe := "0.0.0.0:10256", "http://127.0.0.1:10256/livez"
	if primary.Is6() {
		listen, probe = "[::]:10256", "http://[::1]:10256/livez"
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
	return resources.Spec{Args: service.Flags(flags, nil), Ready: probe, Live: probe}
}
