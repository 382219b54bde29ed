// Package stats tells how busy the node is, for osctl dashboard and the metrics.
// It only reads, and only when asked: it has no controller and keeps no history.
package stats
