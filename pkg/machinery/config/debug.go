package config

// Debug governs osctl debug.
type Debug struct{}
