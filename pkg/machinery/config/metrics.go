package config

import (
	"net/netip"
	"strings"
)

// MetricsOff keeps a node from serving metrics that the defaults ask for.
const MetricsOff = "off"

// Metrics says where a node serves its metrics to Prometheus. It serves none unless Listen is set.
type Metrics struct {
	// Listen is where the node serves /metrics, over plain HTTP: ":9346" for all its
	// addresses, or one address and a port, such as "127.0.0.1:9346". "off" overrides the defaults.
	Listen string `json:"listen,omitempty"`
	// Allow lists the ranges that may connect, beside the node's loopback. If it is empty, all may.
	Allow []netip.Prefix `json:"allow,omitzero"`
}

// Served reports whether the node serves metrics.
func (m Metrics) Served() bool { return m.Listen != "" && m.Listen != MetricsOff }

// portOwners are the node's own listeners. Metrics start before most of them, and would keep them down.
var portOwners = map[uint16]string{
	2379: "etcd", 2380: "etcd", 2381: "etcd", 2382: "the balancer to etcd",
	6443: "the apiserver", 6444: "the balancer to the apiservers",
	9344: "the balancer to the machine APIs", 9345: "the machine API",
	10248: "the kubelet", 10249: "kube-proxy", 10250: "the kubelet", 10256: "kube-proxy",
	10257: "the controller manager", 10259: "the scheduler",
}

func (r *report) checkMetrics(p path, m Metrics) {
	for i, allowed := range m.Allow {
		if item := p.to("allow").item(i); !allowed.IsValid() || allowed.Addr().Is4In6() {
			r.value(item, "%s must be a range such as 192.0.2.0/24 or 2001:db8::/64", item)
		}
	}
	if !m.Served() {
		return
	}
	p, text := p.to("listen"), m.Listen
	if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	switch at, err := netip.ParseAddrPort(text); {
	case err != nil, at.Port() == 0, at.Addr().IsMulticast(), at.Addr().Zone() != "":
		r.value(p, `%s cannot be %s; write ":9346" for all the node's addresses, an IP address and a port such as "127.0.0.1:9346", or "off"`, p, quote(m.Listen))
	case portOwners[at.Port()] != "":
		r.value(p, "%s has port %d, which belongs to %s; choose another, such as 9346", p, at.Port(), portOwners[at.Port()])
	}
}
