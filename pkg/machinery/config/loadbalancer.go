package config

// LoadBalancerAddon gives addresses to Services of type LoadBalancer.
type LoadBalancerAddon struct {
	// Enabled is true unless it is set. False takes the addresses back.
	Enabled *bool `json:"enabled,omitempty"`
}

// On reports whether the add-on runs.
func (l LoadBalancerAddon) On() bool { return Addon{l.Enabled}.On() }

func (r *report) checkLoadBalancer(path, LoadBalancerAddon, Network) {}
