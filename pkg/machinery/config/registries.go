package config

// Registry says how to reach one registry.
type Registry struct{}

func (r *report) checkRegistries(path, map[string]Registry) {}
