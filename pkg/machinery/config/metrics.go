package config

// Metrics says how a node serves Prometheus.
type Metrics struct{}

func (r *report) checkMetrics(path, Metrics) {}
