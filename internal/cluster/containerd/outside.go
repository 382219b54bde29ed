package containerd

import (
	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// forPulls adds the node's registries, proxy and extra CAs to s.
func forPulls(r graph.Reader, s resources.Spec) (resources.Spec, error) {
	// The config is published before the settings, which the caller has seen.
	cfg, ok := resources.Config.Get(r)
	if !ok {
		return s, nil
	}
	s, err := useRegistries(s, cfg, loginsFile)
	if err != nil {
		return s, err
	}
	return outside.UseProxy(outside.TrustCAs(s, resources.Containerd, cfg.Settings.Spec.ExtraCAs), cfg, outside.ProxyFile)
}
