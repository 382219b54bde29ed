package config

// Addons are the parts of a cluster that are on unless they are switched off.
type Addons struct {
	// NetworkPolicy enforces NetworkPolicies.
	NetworkPolicy Addon `json:"networkPolicy,omitzero"`
	// Storage is the default StorageClass, whose volumes are folders on the nodes.
	Storage StorageAddon `json:"storage,omitzero"`
	// LoadBalancer gives addresses to Services of that type.
	LoadBalancer LoadBalancerAddon `json:"loadBalancer,omitzero"`
	// MetricsServer serves what kubectl top and autoscalers read.
	MetricsServer Addon `json:"metricsServer,omitzero"`
}

// Addon is an add-on that has nothing but its switch.
type Addon struct {
	// Enabled is true unless it is set. False removes the add-on.
	Enabled *bool `json:"enabled,omitempty"`
}

// On reports whether the add-on runs.
func (a Addon) On() bool { return a.Enabled == nil || *a.Enabled }

// ValidateAddons checks the addons section. Its error is Faults, without positions.
func ValidateAddons(a Addons, network Network) error {
	var r report
	r.checkAddons(a, network)
	return r.err()
}

func (r *report) checkAddons(a Addons, network Network) {
	r.checkStorageAddon(path{"addons", "storage"}, a.Storage)
	r.checkLoadBalancer(path{"addons", "loadBalancer"}, a.LoadBalancer, network)
}
