// Package metrics serves the node's state to Prometheus, where the settings say.
// It owns that one listener. Every figure is read during the scrape, so nothing
// runs between two, and nothing exists while the setting is off.
package metrics
