package config

// Debug governs osctl debug.
type Debug struct {
	// Enabled is true unless it is set. False forbids osctl debug on the node, even to admins, and ends the sessions that are open.
	Enabled *bool `json:"enabled,omitempty"`
}

// Allowed reports whether admins may run debug containers on the node.
func (d Debug) Allowed() bool { return d.Enabled == nil || *d.Enabled }
