package config

// Logging says where a node sends its logs.
type Logging struct{}

func (r *report) checkLogging(path, Logging) {}
