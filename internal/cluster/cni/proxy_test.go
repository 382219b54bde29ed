package cni

import (
	"slices"
	"testing"

	proxyconfig "k8s.io/kubernetes/pkg/proxy/apis/config"
	"k8s.io/kubernetes/pkg/proxy/apis/config/scheme"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func proxyOf(t *testing.T, h host, n config.Node) resources.Spec {
	t.Helper()
	spec, err := h.proxySpec(document.Settings{Header: document.Header{Node: "n1"}, Network: config.DefaultNetwork(), Spec: n}, v4.Addr(), "/kubeconfig")
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestProxysConfigKeepsWhatItsFlagsSaid(t *testing.T) {
	spec := proxyOf(t, host{}, config.Node{KubeProxy: config.KubeProxy{
		Args: map[string]string{"v": "2"}, Config: []byte(`{"conntrack": {"min": 5}, "healthzBindAddress": "0.0.0.0:999"}`),
	}})
	object, _, err := scheme.Codecs.UniversalDecoder().Decode([]byte(spec.Files[proxyFile]), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	c := object.(*proxyconfig.KubeProxyConfiguration)
	conntrack := c.Linux.Conntrack
	for what, holds := range map[string]bool{
		"the node":              c.HostnameOverride == "n1" && c.BindAddress == v4.Addr().String() && c.ClientConnection.Kubeconfig == "/kubeconfig",
		"the rules":             c.Mode == proxyconfig.ProxyModeNFTables && slices.Equal(c.DetectLocal.ClusterCIDRs, []string{"10.42.0.0/16"}),
		"the host's settings":   *conntrack.MaxPerCore == 0 && conntrack.TCPEstablishedTimeout.Duration == 0 && conntrack.TCPCloseWaitTimeout.Duration == 0 && *c.Linux.OOMScoreAdj == 0,
		"the config's own":      *conntrack.Min == 5 && slices.Contains(spec.Args, "--v=2") && spec.Customized,
		"the probe of its port": spec.Ready == "http://127.0.0.1:999/livez",
	} {
		if !holds {
			t.Errorf("wrong about %s in %+v", what, spec)
		}
	}
}

func TestTheProbeFollowsProxysFlag(t *testing.T) {
	for listen, want := range map[string]string{"": "127.0.0.1:10256", "[::]:99": "[::1]:99", "192.0.2.1": "192.0.2.1:10256", "::": "[::1]:10256"} {
		spec := proxyOf(t, host{}, config.Node{KubeProxy: config.KubeProxy{Args: map[string]string{"healthz-bind-address": listen}}})
		if spec.Live != "http://"+want+"/livez" {
			t.Errorf("%q is probed at %s", listen, spec.Live)
		}
	}
}
