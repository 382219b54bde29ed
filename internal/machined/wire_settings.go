package machined

import "github.com/keelson-os/keelson/internal/machined/graph"

func wireSettings(parts) []graph.Controller { return nil }
